import pytest
from lsp.client import covered

from nasdsl.layers import LAYERS

CELL = "block cell(width, act=relu) { dense units=width activation=act }\n"
BODY = "model {\n  dense[1..3] name=body units=8|16\n  oneof name=head { flatten; identity }\n}\n"


@pytest.fixture
def offers(editor, uri):
    return lambda marked: [item["label"] for item in editor.ask("completion", uri, marked)]


@pytest.mark.parametrize(
    ("marked", "offered", "withheld"),
    [
        ("§", "data model train maximize let block require import", "conv if"),
        ("model {\n  co§", "conv residual output let if", "train require"),
        ("model { oneof { dense units=1; § } }", "conv", "units="),
        ("model { conv § }", "units= kernel= name= from=", "dense lr="),
        ("model { conv[1..3] units=8 k§", "kernel=", "units= relu"),
        ("model { conv? units=(1 + 2) §", "kernel=", "units= min"),
        ("model { conv ker§nel=3 }", "kernel units", "kernel="),
        ("model {\n  conv units=8\n    ke§\n}", "kernel=", "units="),
        ("model {\n  conv units=8\n  ke§\n}", "conv", "kernel="),
        ("model {\n  conv units=8\n    kernel=3 §\n}", "stride=", "units= kernel="),
        ("model { conv padding=§ }", "same valid", "relu units="),
        ("model { conv activation=relu|§", "gelu", "same"),
        ("model {\n  conv activation=relu\n    | §", "gelu", "same"),
        ("model { conv bias=§", "true false", "relu"),
        ("model { activation §", "relu name=", "true"),
        ("model { activation[2] §", "relu name=", "true"),
        ("train lr=1e-4:1e-2:§", "log", "adam"),
        ("train optimizer=§\nmodel {}", "adam sgd", "lr="),
        ("maximize §", "val_accuracy", "name="),
        ("data §", "digits cifar10 target=", "name="),
        ("search strategy=§", "auto hyperband", "trials="),
        ("search strategy=evolution §", "trials= population=", "strategy="),
        ("search random §", "trials=", "population="),
        ("model { dense units=§ }\nlet width = 8|16", "width classes", "dense"),
        ("let n = 2\nmodel { dense[§", "n", "units="),
        ("model { stack[2] index=i { dense units=(2 ^ §", "i input.units round", "params"),
        ("model { stack { let a = 1 }; let b = 2; dense units=§; let c = 3 }", "b", "a c"),
        ("model { if x { let a = 1 } else { dense units=§ } }", "classes", "a"),
        ("block f(width) { dense units=§ }\nblock g(depth) {}", "width", "depth f"),
        ("block f(a, b=§) {}", "a conv", "units="),
        (CELL + "model { §", "cell", "width"),
        (CELL + "model { cell §", "width= act= name=", "units="),
        (CELL + "model { cell act=§", "relu gelu", "conv"),
        (CELL + "model { residual shortcut=§", "cell conv", "project"),
        (CELL + "let op = §", "cell identity", "width"),
        (CELL + "let op = cell|maxpool\nmodel { op §", "width= size=", "units="),
        ("let a = b\nlet b = a\nmodel { a §", "name=", "units="),
        ("let version = v1|v2\nmodel { if version == §", "v1 v2", "same"),
        ("model { conv name=a; conv; conv; conv from=[a, §; conv name=b }", "input a conv_2", "b"),
        ("model { stack name=s { conv name=a }; stack { conv from=§ } }", "s s.a", "a stack"),
        (BODY + "require §", "params body.count body.units body.0.units head", "input.units"),
        (BODY + "require nonincreasing(body.§", "body.units", "conv"),
        ("import §", "resnet xception mobilenet", "conv"),
        ("import resnet\nmodel { resnet_v1 §", "units= stride=", "kernel="),
        ("model {\n  conv units=(1 +\n  dense §\n}", "units=", "kernel= min"),
        ("data ignore=[a,\n  b] §", "target=", "ignore= model"),
    ],
)
def test_offers(offers, marked, offered, withheld):
    found = offers(marked)
    assert set(offered.split()) <= set(found)
    assert not set(withheld.split()) & set(found)
    assert len(set(found)) == len(found)


@pytest.mark.parametrize(
    "marked",
    [
        "# a §",
        'data "my §',
        "let wi§",
        "block §",
        "block f(a, §",
        "train batch=3§",
        "model { a name=§",
    ],
)
def test_no_offers_in_comments_texts_numbers_and_new_names(offers, marked):
    assert offers(marked) == []


def test_every_layer_offers_its_own_options(offers):
    for name, layer in LAYERS.items():
        assert {f"{key}=" for key in layer.by_name} <= set(offers(f"model {{ {name} § }}"))


@pytest.mark.parametrize(
    ("marked", "label", "replaced"),
    [
        (BODY + "require body.un§ > 1", "body.units", "body.un"),
        ('data "😀" tar§', "target=", "tar"),
        ('import "ce§"', '"cells.nas"', '"ce"'),
    ],
)
def test_an_offer_replaces_what_was_typed(editor, uri, tmp_path, marked, label, replaced):
    (tmp_path / "cells.nas").write_text(CELL)
    [item] = [item for item in editor.ask("completion", uri, marked) if item["label"] == label]
    assert covered(marked.replace("§", ""), item["textEdit"]["range"]) == replaced
    assert item["documentation"]["value"]
