"""Specs made at random get a located error or candidates as predicted, never a traceback."""

from pathlib import Path

import pytest
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st
from layers.contract import FALSE_ALARM, assert_source_agrees, build_as_predicted
from space.generate import mangled, random_spec
from space.invariants import (
    assert_count_equals_listing,
    assert_located,
    assert_round_trips,
    space_of,
)

import nasdsl

EXAMPLES = [path.read_text() for path in sorted(Path(__file__).parents[2].glob("specs/*.nas"))]


def seeded(examples):
    options = settings(
        max_examples=examples,
        derandomize=True,
        database=None,
        deadline=None,
        suppress_health_check=list(HealthCheck),
    )
    return lambda test: options(given(st.randoms(use_true_random=True))(test))


def space_or_none(text):
    try:
        return space_of(text)
    except nasdsl.SpecError as error:
        assert_located(error)
        return None


@pytest.mark.filterwarnings(FALSE_ALARM)
@seeded(220)
def test_keras_builds_the_candidates_as_predicted(rng):
    if space := space_or_none(random_spec(rng)):
        candidate = space.sample(rng)
        assert_round_trips(space, candidate)
        model = build_as_predicted(candidate)
        # Running a model takes several times as long as building it.
        if rng.random() < 0.35:
            assert_source_agrees(candidate, model)


@seeded(60)
def test_the_count_equals_the_listing(rng):
    if space := space_or_none(random_spec(rng, decisions=3)):
        assert_count_equals_listing(space, most=500)


@seeded(400)
def test_a_mangled_spec_gets_no_traceback(rng):
    text = random_spec(rng) if rng.random() < 0.6 else rng.choice(EXAMPLES)
    if (space := space_or_none(mangled(text, rng))) and space.signature:
        assert_round_trips(space, space.sample(rng))
