import pytest
from runs.simulated import Workers


@pytest.fixture
def simulated(tmp_path, monkeypatch):
    """In a temporary folder, with simulated workers for exports too."""
    monkeypatch.chdir(tmp_path)
    for module in ("searching.driver", "exporting.reexport"):
        monkeypatch.setattr(f"nasdsl.{module}.LocalExecutor", lambda *_, **__: Workers())
