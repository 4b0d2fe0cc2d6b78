import re
import subprocess
import sys
from pathlib import Path
from random import Random

import pytest
from lsp.client import Editor, covered, position

ROOT = Path(__file__).parents[2]
FILES = sorted([*ROOT.glob("specs/*.nas"), *ROOT.glob("nasdsl/blocks/*.nas")])
QUESTIONS = ("completion", "hover", "definition")
ERROR, WARNING = 1, 2


@pytest.fixture
def problems(editor, uri):
    def check(text):
        editor.write(uri, text)
        return [(one["severity"], covered(text, one["range"])) for one in editor.diagnostics(uri)]

    return check


def test_errors_come_and_go_with_typing(editor, uri, problems):
    editor.write(uri, "model { conv filters=8 }")
    [found] = editor.diagnostics(uri)
    assert found["message"] == "conv has no option `filters`\ndid you mean `units`?"
    assert problems("model { conv units=8 }") == []
    assert problems("let idle = 1\nmodel { conv units=8 }") == [(WARNING, "idle")]
    assert problems("data digits\nmodel { maxpool[4] }") == [(ERROR, "maxpool[4]")]
    assert problems("") == [(ERROR, "")]
    editor.close(uri)
    assert editor.diagnostics(uri) == []


@pytest.mark.parametrize("ending", ["\n", "\r\n", "\r"])
def test_positions_count_utf16_units_and_only_real_line_ends(problems, ending):
    text = '\ufeff# é\u2028\x0c\nmodel { flatten }\ndata "😀😀.csv" tarjet=a\n'
    assert problems(text.replace("\n", ending)) == [(ERROR, "tarjet")]


def test_a_burst_of_edits_ends_with_the_last_text(editor, uri, problems):
    text = "data digits\nmodel { dense units=8 }\ntrain speed=1"
    for length in range(len(text)):
        editor.write(uri, text[:length])
    assert problems(text) == [(ERROR, "speed")]


def test_the_examples_and_shipped_blocks_are_clean(problems):
    assert {path.name: found for path in FILES if (found := problems(path.read_text()))} == {}


def test_imports_are_read_from_the_editor_before_the_disk(editor, uri, tmp_path):
    cells = tmp_path / "cells.nas"
    cells.write_text("\nblock cell { conv filters=8 }")
    (tmp_path / "all.nas").write_text('import "cells.nas"')
    text = 'import resnet\nimport "all.nas"\nmodel { cell }'
    editor.write(uri, text)
    [found] = editor.diagnostics(uri)
    assert covered(text, found["range"]) == '"all.nas"'
    assert found["message"].startswith("cells.nas:2: conv has no option")
    assert found["relatedInformation"][0]["location"]["uri"] == cells.as_uri()

    editor.write(cells.as_uri(), "block cell { conv units=8 }")
    assert editor.diagnostics(cells.as_uri()) == editor.diagnostics(uri) == []
    editor.close(cells.as_uri())
    assert editor.diagnostics(uri) == [found]


def test_a_file_of_blocks_is_checked_without_a_model(problems):
    assert problems("block a(n) { conv filters=n }") == [(ERROR, "filters")]


def test_a_buffer_that_was_never_saved(editor):
    found = editor.ask("definition", "untitled:Untitled-1", "let a = 1\nmodel { dense §a }")
    assert found["uri"] == "untitled:Untitled-1"
    assert editor.diagnostics("untitled:Untitled-1") == []


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("model{dense 8}\r\n#  😀", ["model { dense 8 }\n#  😀\n"]),
        ("model { dense 8 }\r\n", []),
        ("model{dense units=", []),
    ],
)
def test_formatting(editor, uri, text, expected):
    editor.write(uri, text)
    options = {"tabSize": 8, "insertSpaces": False}
    edits = editor.request("textDocument/formatting", textDocument={"uri": uri}, options=options)
    assert [edit["newText"] for edit in edits] == expected
    assert all(covered(text, edit["range"]) == text for edit in edits)


def test_half_typed_examples_always_get_an_answer(editor, uri):
    rng, offers = Random(0), 0
    for path in FILES * 3:
        text = path.read_text()
        cut = rng.randrange(text.index("\n"), len(text))
        rest = rng.choice(["", text[text.index("\n", cut) :], text[cut + rng.randrange(9) :]])
        typed = text[:cut] + rng.choice(["", "", *'{}[]()="|.;#'])
        editor.write(uri, typed + rest)
        for found in editor.diagnostics(uri):
            assert found["range"]["end"]["line"] <= (typed + rest).count("\n")
        for offset in (len(typed), rng.randrange(cut)):
            answers = [editor.ask_at(one, uri, position(typed, offset)) for one in QUESTIONS]
            offers += bool(answers[0])
    assert offers > len(FILES) * 2


@pytest.mark.parametrize(
    "text", ["stack {" * 3000, "let a = " + "(" * 3000, "#" * 300_000], ids=["{", "(", "long"]
)
def test_texts_past_the_limits_are_refused(editor, uri, problems, text):
    assert [severity for severity, _ in problems(text)] == [ERROR]
    for question in QUESTIONS:
        editor.ask_at(question, uri, {"line": 0, "character": 2})
        editor.ask_at(question, uri, {"line": 9, "character": 9})


def test_a_session_in_utf8_loads_no_heavy_library_and_no_data(uri, tmp_path):
    log = tmp_path / "imports.log"
    with log.open("w") as stream:
        editor = Editor("-X", "importtime", encoding="utf-8", stderr=stream)
        marked = 'data "absent😀.csv" shape=4 classes=2; model { §dense units=8 }'
        found = editor.ask("hover", uri, marked)
        assert editor.diagnostics(uri) == []
        assert editor.quit() == 0
    assert found["range"]["start"] == position(marked, marked.index("§"), "utf-8")
    assert "`8`" in found["contents"]["value"]
    imported = set(re.findall(r"\| +([\w.]+)$", log.read_text(), re.MULTILINE))
    assert "pygls" in imported
    assert not imported & {"tensorflow", "keras", "pandas", "sklearn", "nasdsl.data"}


def test_without_pygls_the_error_names_the_extra():
    code = "import sys; sys.modules['pygls'] = None; import nasdsl.lsp.server"
    done = subprocess.run([sys.executable, "-c", code], capture_output=True, text=True)
    assert "MissingExtraError: The language server needs the `lsp` extra" in done.stderr
