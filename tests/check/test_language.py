"""What each form of the language means."""

import pytest
from space.invariants import space_of

import nasdsl
from nasdsl.ir.training import Objective, Training
from nasdsl.space import Space

TABLE, IMAGE = "shape=6 classes=3", "shape=8x8x2 classes=3"


def space(body, top="", data=TABLE):
    return space_of(f"data {data}\n{top}\nmodel {{\n{body}\n}}")


def listing(*args, **kwargs):
    return [candidate.values for candidate in space(*args, **kwargs).enumerate()]


def widths(candidate):
    return [node.shape[-1] for node in candidate.graph.nodes if node.params][:-1]


def messages(*args, **kwargs):
    with pytest.raises(nasdsl.SpecError) as raised:
        space(*args, **kwargs)
    return [found.message for found in raised.value.diagnostics]


@pytest.mark.parametrize(
    ("option", "values"),
    [
        ("units=8|2|4", [8, 2, 4]),
        ("units=1..4", [1, 2, 3, 4]),
        ("units=32:128:32", [32, 64, 96, 128]),
        ("units=16:256:x2", [16, 32, 64, 128, 256]),
        ("units=2:5", [2, 3, 4, 5]),
        ("units=2:5:log", [2, 3, 4, 5]),
        ("units=1k|1.5k|2M", [1000, 1500, 2_000_000]),
        ("units=2 dropout=0:0.5:0.1", [0, 0.1, 0.2, 0.3, 0.4, 0.5]),
        ("units=2 l2=1e-4:1e-2:x10", [1e-4, 1e-3, 1e-2]),
        ("units=2 activation=relu|tanh", ["relu", "tanh"]),
        ("units=2 bias=true|false", [True, False]),
    ],
)
def test_ranges(option, values):
    assert [value for made in listing(f"dense {option}") for value in made.values()] == values


def test_numbers_keep_their_order_and_words_have_none():
    made = space("dense units=8|2|4 activation=relu|tanh").resolve({})
    units, activation = (decision.domain for decision in made.decisions.values())
    assert [units.position(value) for value in (2, 4, 8)] == [0, 0.5, 1]
    assert (units.ordered, activation.ordered) == (True, False)


@pytest.mark.parametrize(
    ("expression", "value"),
    [
        ("(w * 2 ^ 3 + 1)", 33),
        ("(2 ^ 3 ^ 2 // 100 - -w % 3)", 3),
        ("(w / 2)", 2),
        ("(3 if 1 < w <= 4 and not w == 5 else 9)", 3),
        ("(3 if w != 4 or 0.1 * 3 > 0.3 else 9)", 9),
        ("(sizes[1] + sizes[-1] + len(sizes))", 15),
        ("(min(sizes) + max(w, 9) + sum(sizes))", 27),
        ("round(w * 3.1, 8)", 16),
        ("round(2.5)", 3),
        ("(input.units + classes)", 9),
    ],
)
def test_expressions(expression, value):
    made = space(f"dense units={expression} l2=0.1", "let w = 4; let sizes = [3, 5, 7]").resolve({})
    assert widths(made) == [value]


@pytest.mark.parametrize(
    ("top", "body", "names"),
    [
        ("let drop = 0|0.1", "dense[2] 4 dropout=drop", "drop"),
        ("", "dense 2|4 name=stem", "stem.units"),
        ("", "dense[2|3] 2|4 name=body", "body.count body.0.units body.1.units body.2.units"),
        ("", "dropout? rate=0.1|0.2", "dropout.count dropout.rate"),
        ("", "stack[2] name=stage { dense 2|4 }", "stage.0.dense.units stage.1.dense.units"),
        ("", "dense 2|4; dense 2|4; dense 2|4", "dense.units dense_2.units dense_3.units"),
        ("", "oneof name=layout { noise; dense 2|4 }", "layout layout.dense.units"),
        ("", "stack[2] { let w = 2|4; dense[2] w }", "stack.0.w stack.1.w"),
        ("block cell(w) { dense[2] w }", "cell[2] w=2|4", "cell.0.w cell.1.w"),
        ("let w = [2|3, 4]", "dense w[0]", "w.0"),
        ("train lr=0.1|0.2", "", "train.lr"),
    ],
)
def test_names_of_decisions(top, body, names):
    assert list(listing(body, top)[-1]) == names.split()


@pytest.mark.parametrize(
    ("alternatives", "values"),
    [
        ("dense 2 name=a; noise", ["a", "noise"]),
        ("dense[2] units=4; dense units=8; noise", ["dense[2] units=4", "dense units=8", "noise"]),
    ],
)
def test_values_of_a_oneof(alternatives, values):
    assert [made["oneof"] for made in listing(f"oneof {{ {alternatives} }}")] == values


@pytest.mark.parametrize(
    ("top", "body", "count"),
    [
        ("", "dense[1..4] units=32:256:32", 8 + 8**2 + 8**3 + 8**4),
        ("let w = 2|4", "dense[1..3] units=w", 6),
        ("train optimizer=adam|sgd momentum=0|0.5|0.9", "", 1 + 3),
        ("train epochs=3 min_delta=0|0.1", "", 1),
        ("let w = 2|4|8; let deep = true|false", "if deep { dense w }", 3 + 1),
        ("let w = 2|4|8", "dense? w", 1 + 3),
        ("let unused = 2|4", "", 1),
        ("", "dense 2|4 name=a; dense 2|4|8; dense 4 from=a", 2),
        ("", "residual mismatch=project|omit { dense 6|7 }", 1 + 2),
        ("let w = 2|4", "dense w name=a; dense units=(a.units + 1) from=input", 2),
        ("", "dense 2|4; let c = input.units; dense c from=input", 2),
        ("", "dense 2|4; residual mismatch=omit { dense 3 from=input }", 2),
        ("let a = 0|0.1; let b = 0.2|0.3|0.4", "dropout a|b", 2 + 3),
        ("block cell { dense 2|4 }; let op = identity|cell", "op; op", 1 + 4),
        ("let w = [4, 4]|[8]", "dense[len(w)] index=i units=w[i]", 2),
    ],
)
def test_only_decisions_with_an_effect_count(top, body, count):
    assert len(listing(body, top)) == count


def test_scope_is_lexical():
    top = "let w = 2; block cell { dense w }"
    assert widths(space("stack { let w = 5; cell; dense w }; dense w", top).resolve({})) == [
        2,
        5,
        2,
    ]


def test_index_defaults_and_else_if():
    top = "block cell(w, more=(w + 1)) { dense more }"
    body = """stack[3] index=i {
      if i == 0 { cell 2 } else if i == 1 { cell 2 more=9 }
      else { dense (10 * i) }
    }"""
    assert widths(space(body, top).resolve({})) == [3, 9, 20]


@pytest.mark.parametrize(
    ("rule", "count"),
    [
        ("second.units <= body.0.units", 3 * 2 + 3 * 3),
        ("nonincreasing(body.units)", (2 + 3) * 3),
        ("body.1.units == 4", (2 + 2) * 3),
        ("not body.1.units == 4", (2 + 2) * 3),
        ("sum(body.units) == 6 and second.count == 0", 2),
        ("params < 29", 1),
        ("params <= 29", 3),
    ],
)
def test_require(rule, count):
    body = "dense[1..2] 2|4 name=body; dense? 2|4 name=second"
    assert len(listing(body, f"require {rule}")) == count


def test_equal_networks_have_one_fingerprint():
    def fingerprints(body, data):
        found = space_of(f"{data}\nmodel {{ {body} }}")
        return len({candidate.fingerprint for candidate in found.enumerate()})

    for data in (f"data {IMAGE}", ""):
        assert fingerprints("dense? 4; identity?; dense? 4", data) == 3
        assert fingerprints("oneof { stack { noise }; residual { noise } }", data) == 2
        assert (
            fingerprints("noise name=a; noise; parallel { identity; zero from=a|input }", data) == 2
        )
    assert fingerprints("conv 2 kernel=1 padding=same|valid", f"data {IMAGE}") == 1


@pytest.mark.parametrize(
    ("body", "shapes"),
    [
        ("lstm 3", [(3,)]),
        ("lstm 3; dropout 0; dense 2", [(3,), (2,)]),
        ("lstm 3; gru 2", [(5, 3), (2,)]),
        ("lstm 3; globalpool", [(5, 3), (3,)]),
        ("lstm 3 sequences=true; dense 2", [(5, 3), (5, 2), (10,)]),
        ("lstm 3; if input.size > 1 { dense 2 } else { conv 2 }", [(5, 3), (5, 2), (10,)]),
    ],
)
def test_sequences_follow_from_the_next_layer(body, shapes):
    made = space(body, data="shape=5x4 classes=3").resolve({})
    assert [node.shape for node in made.graph.nodes[1:-1]] == shapes


@pytest.mark.parametrize(("later", "tables"), [("gru 4", 1), ("conv 4; attention 2", 2)])
def test_positions_are_added_for_attention(later, tables):
    made = space(f"embedding 4; {later}", data="shape=5 vocab=9 classes=3").resolve({})
    assert [node.call.name for node in made.graph.nodes].count("Embedding") == tables


@pytest.mark.parametrize(
    ("data", "units", "activation"),
    [
        ("classes=3", 3, "softmax"),
        ("classes=2", 1, "sigmoid"),
        ("classes=3 task=multilabel", 3, "sigmoid"),
        ("outputs=2", 2, None),
    ],
)
def test_the_output_follows_from_the_data(data, units, activation):
    head = space("", data=f"shape=4x2 {data}").resolve({}).graph.nodes[-1]
    assert (head.shape, dict(head.call.target.kwargs).get("activation")) == ((units,), activation)


@pytest.mark.parametrize(
    ("top", "body"),
    [
        ("", "dense 3 activation=softmax"),
        ("", "dense 3; activation softmax"),
        ("", "dense 3 activation=softmax; dropout 0.1; output"),
        ("", "dense units=classes activation=none"),
        ("", "oneof { dense 8; dense 3 activation=softmax }"),
        ("let last = softmax", "dense 3 activation=last"),
        ("block head(f) { dense 3 activation=f }", "dense 8; head softmax"),
        ("let wide = true|false", "if wide { dense 8 } else { dense 3 activation=softmax }"),
    ],
)
def test_a_second_head_is_refused(top, body):
    assert messages(body, top) == ["this looks like the output layer"]


@pytest.mark.parametrize("body", ["dense 1", "dense 1 activation=none; activation sigmoid"])
def test_a_second_binary_head_is_refused(body):
    assert messages(body, data="shape=6 classes=2") == ["this looks like the output layer"]


@pytest.mark.parametrize(
    "body",
    [
        "dense 3",
        "dense 3 activation=softmax; dense 8",
        "dense 3 activation=none; output weights=false",
        "parallel merge=multiply { identity; dense 6 activation=softmax }",
    ],
)
def test_what_only_resembles_a_second_head_is_built(body):
    assert len(listing(body)) == 1


@pytest.mark.parametrize(
    ("top", "body", "message"),
    [
        ("let w = 1|2", "if w == 1 { let w = 3|4; dense w }", "`w` already names"),
        ("let a = 1|2", "if a > 0 { let w = 3|4 }; if a > 1 { let w = 5|6 }", "`w` already names"),
        ("block b(count) { dense count }", "b? count=2|4", "`b.count` already names"),
        ("let layout = 1", "oneof name=layout { zero; noise }", "`layout` already names"),
        ("", "dense 4 name=output", "cannot be a name of yours"),
        ("let relu = gelu; let f = relu|tanh", "activation f", "both a name of yours"),
        ("let dense = noise|zero", "dense 4", "both a built-in word"),
        ("let w = 3|4", "dense (w / 2)", "takes a whole number"),
        ("let f = relu|tanh", "if f == gelu { zero }", "not one of this decision's values"),
        ("require oneof == nois", "oneof { zero; noise }", "not one of this decision's values"),
        ("require a.3.units > 1", "dense[2] 4 name=a", "has no repetition 3"),
        ("", "residual shortcut=dropout { dense 4 }", "cannot be a shortcut"),
        ("", "output; dense 4", "must be the model's last"),
        ("", "output units=4", "needs 3 output units"),
        ("", "dense len(1, 2)", "wrong number of values"),
        ("", "dense (1 // 0)", "divides by zero"),
        ("let a = (b + 1); let b = a", "dense a", "defined by itself"),
    ],
)
def test_refusals(top, body, message):
    [found] = messages(body, top)
    assert message in found


def test_token_ids_go_only_to_an_embedding():
    assert listing("embedding? 4; noise", data="shape=5 vocab=9 classes=3") == [
        {"embedding.count": 1}
    ]


def test_both_sides_of_an_if_may_use_one_name():
    body = "if a == 1 { let w = 3|4; dense w name=x } else { let w = 5|6|7; dense w name=x }"
    assert len(listing(body, "let a = 1|2")) == 5


def test_defaults_of_the_settings():
    bare = space_of("model {}")
    assert bare.resolve({}).training == Training(
        optimizer="adam",
        schedule="flat_cosine",
        average=True,
        batch=32,
        epochs=30,
        patience=5,
        calibrate=True,
    )
    search = bare.spec.search
    assert (search.strategy, search.seed, search.keep, search.trial_budget) == ("auto", 0, 3, 30)
    assert bare.objectives == (Objective(metric="val_accuracy", maximize=True),)
    assert space("", "train epochs=3").resolve({}).training.patience is None
    assert space("", data="shape=3 outputs=1").objectives[0].metric == "val_rmse"
    assert space("", "search grid").spec.search.trial_budget is None
    assert space("", "search time=1.5min").spec.search.time == 90


def test_paths_start_at_the_spec(tmp_path):
    (tmp_path / "parts").mkdir()
    (tmp_path / "parts" / "a.nas").write_text('import "b.nas"\nblock outer { inner }')
    (tmp_path / "parts" / "b.nas").write_text("let w = 2|4\nblock inner { dense w }")
    text = 'import "parts/a.nas"\ndata "~t.csv" target=[price, "floor area"]\nmodel { outer }'
    spec = nasdsl.parse(text, tmp_path / "spec.nas")
    assert spec.data.source == str(tmp_path / "~t.csv")
    assert spec.data.target == ("price", "floor area")
    assert [branch.name for branch in spec.decisions] == ["b.w"]


def test_unused_definitions_are_named_and_still_checked():
    spec = space("dense w", "let w = 4; let spare = 1|2; block idle { noise }").spec
    assert [found.message for found in spec.warnings] == [
        "nothing uses `spare`",
        "nothing uses `idle`",
    ]
    assert messages("", "block idle { nois }") == ["`nois` is not a layer or a block"]


def test_a_fingerprint_ignores_options_at_their_default(monkeypatch):
    def fingerprint(train):
        spec = nasdsl.parse(f"data shape=4 classes=2; model {{ dense 4 }}; train {train}")
        return Space(spec, spec.data.signature).resolve({}).fingerprint

    class Later(Training):
        new_option: int = 7

    plain = fingerprint("epochs=3")
    assert fingerprint("epochs=3 batch=32") == plain != fingerprint("epochs=3 batch=64")
    monkeypatch.setattr("nasdsl.space.candidate.Training", Later)
    assert fingerprint("epochs=3") == plain
