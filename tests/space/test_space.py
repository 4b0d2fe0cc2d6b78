"""Sampling, listing, mutating, resolving and summarising."""

from collections import Counter
from itertools import islice
from random import Random

import pytest
from space.invariants import assert_count_equals_listing, space_of

import nasdsl
from nasdsl.report.space import explain_space
from nasdsl.space import ShapesUnknown
from nasdsl.space.summary import summarise

TABLE = "data shape=6 classes=3\n"
STACK = TABLE + "model { dense[1..5] name=body units=1..1000 }\ntrain adam|sgd momentum=0|0.9\n"


@pytest.mark.parametrize(
    "text",
    [
        TABLE + "let w = 2|4\nmodel { dense[0..3] w|3 dropout=0|0.1; dense? 1..w }",
        TABLE + "let a = 0|0.1; let b = 0.2|0.3|0.4\nmodel { dropout[1..2] a|b }",
        TABLE + "let k = a|b\nmodel { oneof { dense[1..2] 2|4; zero }; if k == a { dense 2..4 } }",
        TABLE + "model { dense 2|4 name=a; dense? 2|4 name=b; dense 3|5 from=input|a|[a, b] }",
        TABLE + "model { dense[1..3] 2..5 name=a }\nrequire nonincreasing(a.units) and params < 70",
        TABLE + "model { dense[1..3] 2..5 name=a }\nrequire flops > 90 or a.1.units == 3",
        TABLE + "model { dense 2|4; let w = input.units; dense[1..2] 2|3; dense w }",
        "data shape=6x6x1 classes=3\nmodel { stack[1..3] { conv 2|3 kernel=2|3; maxpool? } }",
        "data shape=4x2 outputs=1\nmodel { lstm[1..2] 2|3; dropout? 0.1; oneof { zero; conv 2 } }",
        "data shape=4 vocab=9 classes=2\nmodel { embedding 2|4; gru? 2; attention? 2; globalpool? }"
        "\nrequire params < 110",
    ],
)
def test_the_count_equals_the_listing(text):
    assert assert_count_equals_listing(space_of(text))


def test_ruled_out_shares_are_those_of_random_draws():
    space = space_of(
        "data shape=4x4x1 classes=3\nmodel { maxpool[0..3]; dense 2|4 }\nrequire dense.units < 3"
    )
    [(misfit, misfit_share), (rule, rule_share)] = summarise(space).ruled_out
    assert misfit.message == "a 2x2 window does not fit on a map of 1x1x1"
    assert (misfit_share, rule.message, rule_share) == (0.25, "require dense.units < 3", 0.375)


def test_a_vast_space_is_counted_exactly():
    summary = summarise(space_of(TABLE + "model { dense[1..20] 8|16|32 dropout=0:0.9:0.1 l2=0|1 }"))
    assert (summary.candidates, summary.exact) == (sum(60**n for n in range(1, 21)), True)


def test_an_estimate_is_near_and_finds_the_extremes():
    space = space_of(TABLE + "model { dense[1..6] 1..500 bias=true|false }")
    summary = summarise(space)
    assert not summary.exact
    assert summary.candidates == pytest.approx(1000**6, rel=0.25)
    assert summary.params == (6 + 6, 7 * 500 + 5 * 501 * 500 + 501 * 3)


def test_an_estimate_of_a_space_where_no_draw_is_allowed():
    text = "model { dense[4] 1..1000 name=a }\nrequire max(a.units) <= 100"
    summary = summarise(space := space_of(TABLE + text))
    assert f"fewer than {summary.candidates:,}" in explain_space(space, summary)
    assert 100**4 < summary.candidates < 1000**4 / 100
    assert summary.params == (7 + 3 * 2 + 6, 700 + 3 * 10_100 + 303)


def test_random_draws_take_counts_first():
    space, rng = space_of(STACK), Random(0)
    depths = Counter(space.sample(rng).values["body.count"] for _ in range(500))
    assert all(70 < depths[depth] < 130 for depth in range(1, 6))


def test_log_ranges_are_drawn_evenly_in_their_logarithm():
    space, rng = space_of("model {}\ntrain lr=1e-4:1e-2:log"), Random(0)
    rates = sorted(space.sample(rng).training.lr for _ in range(400))
    assert 1e-4 <= rates[0] < 7e-4 < rates[200] < 1.4e-3 < rates[-1] <= 1e-2


def test_a_mutation_keeps_the_rest():
    def units(candidate):
        return [value for name, value in candidate.values.items() if name.endswith("units")]

    space, rng, kinds = space_of(STACK), Random(0), set()
    for _ in range(300):
        parent = space.sample(rng)
        child = space.mutate(parent, rng)
        before, after = units(parent), units(child)
        kinds.add((len(after) > len(before)) - (len(after) < len(before)))
        if len(before) == len(after):
            shared = parent.values.keys() & child.values.keys()
            assert sum(parent.values[name] != child.values[name] for name in shared) == 1
        else:
            short, long = sorted((before, after), key=len)
            gap = len(long) - len(short)
            assert any(long[:at] + long[at + gap :] == short for at in range(len(long)))
            assert parent.training == child.training
    assert kinds == {-1, 0, 1}


@pytest.mark.parametrize(
    "rule",
    ["params <= 400", "params >= 2.9M", "sum(body.units) == 777", "max(body.units) < 100"],
)
def test_rare_candidates_are_found_without_drawing_thousands(rule, monkeypatch):
    space = space_of(TABLE + f"model {{ dense[4] name=body units=1..1000 }}\nrequire {rule}")
    walks, real = [], nasdsl.space.sampling.attempt
    monkeypatch.setattr(
        "nasdsl.space.sampling.attempt", lambda *a, **k: walks.append(1) or real(*a, **k)
    )
    rng = Random(0)
    assert len({space.sample(rng).key for _ in range(5)}) > 2
    assert len(walks) < 5000


def test_a_listing_skips_what_a_requirement_has_ruled_out():
    space = space_of(TABLE + "model { dense[4] name=body units=1..100 }\nrequire params <= 34")
    assert max(candidate.params for candidate in space.enumerate()) == 34


def test_a_needle_is_found():
    text = "model { dense 1..100 name=a; dense 1..100 name=b }\n"
    text += "require (a.units * 100 + b.units) * 7919 % 10007 == 1"
    space = space_of(TABLE + text)
    [needle] = space.enumerate()
    assert space.sample(Random(0)).key == needle.key


@pytest.mark.parametrize(
    ("text", "continuous"),
    [
        ("model { dense 2:9 }", False),
        ("model { dropout 0:0.5 }", True),
        ("model {}\ntrain momentum=0:0.9", False),
        ("let n = 1..500\nmodel { if n == 77 { dropout 0:0.5 } }", True),
        ("let n = 1..500; let d = 0:0.5\nmodel { if n == 77 { dropout d } }", True),
    ],
)
def test_continuous(text, continuous):
    space = space_of(TABLE + text)
    assert space.continuous == continuous == (summarise(space).candidates is None)


def test_a_continuous_space_cannot_be_listed():
    space = space_of("model { dropout 0:0.5 }\nsearch strategy=grid")
    assert "A grid cannot cover" in explain_space(space, summarise(space))
    with pytest.raises(nasdsl.SpecError, match="no step"):
        list(islice(space.enumerate(), 1))


@pytest.mark.parametrize(
    ("given", "filled"),
    [
        ({}, {"body.count": 1, "body.0.units": 1, "train.optimizer": "adam"}),
        ({"train.momentum": 0.9}, {"body.count": 1, "body.0.units": 1, "train.optimizer": "sgd"}),
        (
            {"body.4.units": 9.0},
            {"body.count": 5, "train.optimizer": "adam"} | {f"body.{n}.units": 1 for n in range(4)},
        ),
    ],
)
def test_resolve_fills_in_first_values(given, filled):
    assert space_of(STACK).resolve(given).values == given | filled


def test_resolve_finds_values_that_meet_the_requirements():
    found = space_of(STACK + "require params > 5000").resolve({"body.0.units": 7})
    assert found.values["body.0.units"] == 7
    assert found.params > 5000


def test_resolve_takes_lists_as_json_gives_them():
    space = space_of(TABLE + "let w = [2]|[4, 4]\nmodel { dense[len(w)] w[0] }")
    assert space.resolve({"w": [4, 4]}).values == {"w": (4, 4)}


@pytest.mark.parametrize(
    ("given", "message"),
    [
        ({"body.0.unit": 4}, "no decision `body.0.unit`; did you mean `body.0.units`"),
        ({"body.units": 4}, "for each repetition: write `body.0.units`"),
        ({"body.0.units": 0}, "cannot be 0: it takes 1..1000"),
        ({"body.3.units": "wide"}, "cannot be wide"),
        ({"body.count": 1, "body.2.units": 4}, "has a use for `body.2.units`"),
        ({"body.3.units": 1000, "body.4.units": 1000}, "ruled out: require params < 9k"),
        ({"body.0.units": 1000}, "ruled out: require params < 9k"),
    ],
)
def test_resolve_says_why_not(given, message):
    with pytest.raises(nasdsl.UsageError, match=message):
        space_of(STACK + "require params < 9k").resolve(given)


def test_what_needs_shapes_waits_for_the_data():
    with pytest.raises(ShapesUnknown):
        space_of("model { dense input.units }")
    with pytest.raises(nasdsl.UsageError, match="shape of the data is unknown"):
        _ = space_of("model { dense 4 }").resolve({}).graph
