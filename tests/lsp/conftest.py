import pytest
from lsp.client import Editor


@pytest.fixture(scope="session")
def running():
    editor = Editor()
    yield editor
    assert editor.quit() == 0


@pytest.fixture
def editor(running):
    yield running
    for uri in list(running.versions):
        running.close(uri)


@pytest.fixture
def uri(tmp_path):
    return (tmp_path / "my spéc.nas").as_uri()
