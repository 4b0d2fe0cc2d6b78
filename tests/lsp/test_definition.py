from pathlib import Path
from urllib.parse import unquote, urlparse

import pytest
from lsp.client import covered, position


@pytest.mark.parametrize(
    "marked",
    [
        "model { dense units=§w }\nlet ¶w = 8",
        "let w = 1\nmodel { let ¶w = 2; dense units=(2 * w§) }",
        "let ¶w = 1\nmodel { dense units=§w; let w = 2 }",
        "let ¶w = 1\nmodel { stack { let w = 2 }; dense §w }",
        "let ¶w = 1\nmodel { let w = (§w + 1) }",
        "let ¶n = 2\nmodel { dense[§n] units=",
        "let units = 1\nblock f(¶units) { dense units=§units }",
        "block f(¶a, b=§a) {}",
        "block ¶cell(a) {}\nmodel {\n  ce§ll a=(",
        "block ¶cell {}\nlet op = identity|§cell",
        "block ¶skip {}\nmodel { residual shortcut=§skip {",
        "block cell(a, ¶b=1) {}\nmodel { cell a=1\n  §b=2 }",
        "model { stack[2] index=¶i { if §i > 0 {",
        "model { conv name=¶stem; conv from=[input, §stem] }",
        "let a = 1\nblock f { conv name=a }\nmodel { conv name=¶b; stack { conv from=input|§b } }",
        "model { conv; if a { ¶conv }; dense from=§conv_2 }",
        "model { stack name=s { conv name=¶a }; conv from=§s.a }",
        "model { dense name=a units=¶1|2 }\nrequire §a.units > 1",
        '# \u2028\x0c\r\ndata "😀"; let ¶é = 1\rdata "😀😀"; train batch=§é',
    ],
)
def test_goes_to_the_pilcrow(editor, uri, marked):
    found = editor.ask("definition", uri, marked.replace("¶", ""))
    target = marked.replace("§", "")
    assert (found["uri"], found["range"]["start"]) == (uri, position(target, target.index("¶")))


@pytest.mark.parametrize(
    "marked",
    [
        "model { §conv }",
        "let units = 1\nmodel { dense §units=units }",
        "block f(activation) { §activation relu }",
        "block f(a) {}\nmodel { dense units=§a }",
        "model { conv from=§later; conv name=later }",
        'import §"missing.nas"',
    ],
)
def test_nowhere_to_go(editor, uri, marked):
    assert editor.ask("definition", uri, marked) is None


@pytest.mark.parametrize(
    ("marked", "file", "name"),
    [
        ("import §resnet", "resnet.nas", ""),
        ('import "lib/§cells.nas"', "cells.nas", ""),
        ('import "lib/cells.nas"\nmodel { §cell }', "cells.nas", "cell"),
        ('import "lib/cells.nas"\nmodel { §resnext }', "resnet.nas", "resnext"),
    ],
)
def test_goes_to_other_files(editor, uri, tmp_path, marked, file, name):
    (tmp_path / "lib").mkdir()
    text = 'import resnet\r\nimport "cells.nas"\r\n# é\r\nblock cell { flatten }\r\n'
    (tmp_path / "lib" / "cells.nas").write_text(text, encoding="utf-8-sig", newline="")
    found = editor.ask("definition", uri, marked)
    path = Path(unquote(urlparse(found["uri"]).path))
    assert (path.name, covered(path.read_text("utf-8-sig"), found["range"])) == (file, name)
