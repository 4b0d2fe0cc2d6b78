import re

import pytest
from lsp.client import covered

from nasdsl.layers import LAYERS


@pytest.fixture
def hover(editor, uri):
    def ask(marked):
        answer = editor.ask("hover", uri, marked)
        return answer and answer["contents"]["value"]

    return ask


def shapes(text):
    line = text.partition("\n")[0]
    return re.findall("`(.*?)`", line) if line.startswith("**Output**") else []


def test_a_layer_shows_its_documentation_and_options(editor, uri):
    marked = 'data "😀.csv"; model { co§nv units=8 }'
    answer = editor.ask("hover", uri, marked)
    text = answer["contents"]["value"]
    assert covered(marked.replace("§", ""), answer["range"]) == "conv"
    assert LAYERS["conv"].doc in text
    assert all(option.doc in text for option in LAYERS["conv"].options)
    assert "shape=28x28x1" in text


@pytest.mark.parametrize(
    ("marked", "expected"),
    [
        ("model { §conv units=8|16 }", "6x6x8 6x6x16"),
        ("model { §conv[2] units=8 }", "4x4x8 6x6x8"),
        ("model { §residual { conv units=4 stride=2 } }", "4x4x4"),
        ("model { oneof { flatten; §maxpool } }", "4x4x1"),
        ("model { maxpool; §output }", "10"),
        ("block f(n) { §dense units=n }\nmodel { f 3; f 5 }", "3 5"),
        ("block f(n) { dense units=n; dense units=7 }\nmodel { §f 3 }", "7"),
        ("let op = flatten|maxpool\nmodel { §op }", "4x4x1 64"),
        ("let a = 0|1\nmodel { if a == 0 { §dense 3 name=x } else { dense 5 name=x } }", "3"),
        ("model { reshape 8x8; §lstm units=5; dense 3 }", "5"),
        ("model { reshape 8x8; §lstm units=5; lstm 3 }", "8x5"),
        ("model { §dense units=4|400 }\nrequire params < 1000", "4"),
        ("import resnet\nmodel { §resnet_v1 units=4 stride=2 }", "4x4x16"),
        ("block unused { §flatten }\nmodel { maxpool }", ""),
    ],
)
def test_output_shapes(hover, marked, expected):
    assert shapes(hover(f"data digits\n{marked}")) == expected.split()


def test_many_shapes_are_cut_short_between_the_extremes(hover):
    found = shapes(hover("data digits\nmodel { §dense units=1..500 }"))
    assert (len(found), found[0], found[-1]) == (8, "1", "500")


@pytest.mark.parametrize(
    "rest",
    ["\n  dense units=\n}", "\n  dense units=(1 +", "\n  Dense 3\n}\ntrain lr", "\n  stack {"],
)
def test_shapes_outlast_errors_elsewhere(hover, rest):
    text = hover("data digits\nmodel {\n  §conv units=8" + rest)
    assert shapes(text) == ["6x6x8"]
    assert "errors" in text.partition("\n")[0]


def test_shapes_show_how_far_an_impossible_network_gets(hover):
    text = hover("data digits\nmodel { §maxpool[3]; conv units=8 }")
    assert shapes(text) == ["1x1x1", "2x2x1", "4x4x1"]
    assert "ruled out" in text


@pytest.mark.parametrize(
    ("marked", "expected"),
    [
        ("train §batch=", "default `32`"),
        ("model { dense §units", "required"),
        ("model { conv padding=§same", "`padding`"),
        ("§search", "`trials`"),
        ("search §grid", "in order"),
        ("data §cifar10", "32x32x3"),
        ("§require", "rules candidates out"),
        ("require §flops", "multiply-adds"),
        ("model { dense[2] name=a units=8:32:8 }\nrequire §a.1.units > 8", "8:32:8"),
        ("# Far.\n\n# Near.\nlet w = 8|16\nmodel { dense §w }", "nas\n# Near.\nlet w = 8|16\n"),
        ("import resnet\nmodel { §resnet_basic", "ResNet-34.\nblock resnet_basic(units, stride=1)"),
        ("import §xception", "block xception_unit"),
        ('let §a = "```"', '````nas\nlet a = "```"\n````'),
    ],
)
def test_other_names(hover, marked, expected):
    assert expected in hover(marked)


@pytest.mark.parametrize("marked", ["§", "# §model", "model { §nothing }", "train batch=§32"])
def test_nothing_to_say(hover, marked):
    assert hover(marked) is None
