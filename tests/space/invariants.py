"""What holds for every space, checked without Keras."""

from itertools import islice
from random import Random

import pytest

import nasdsl
from nasdsl.space import Space
from nasdsl.space.fixed import fixed_spec
from nasdsl.space.summary import summarise


def space_of(text):
    spec = nasdsl.parse(text)
    return Space(spec, spec.data.signature)


def assert_located(error):
    assert error.diagnostics
    for found in error.diagnostics:
        assert 0 <= found.span.start <= found.span.end <= len(error.sources[found.span.file])
    assert str(error).count(" --> ") >= len(error.diagnostics)


def assert_count_equals_listing(space, most=3000):
    """False for a space too large to list."""
    listed = [] if space.continuous else list(islice(space.enumerate(), most))
    if len(listed) in (0, most):
        return False
    summary = summarise(space, insist=True)
    assert summary.exact
    assert summary.candidates == len(listed) == len({candidate.key for candidate in listed})
    for size in ("params", "flops"):
        sizes = [getattr(candidate, size) for candidate in listed]
        assert getattr(summary, size) == (min(sizes), max(sizes))
    assert sum(share for _, share in summary.ruled_out) == pytest.approx(0.5, abs=0.5 + 1e-9)
    rng = Random(0)
    sample = space.sample(rng)
    keys = {candidate.key for candidate in listed}
    assert sample.key in keys
    assert (space.mutate(sample, rng) or sample).key in keys
    return True


def assert_round_trips(space, candidate):
    """Through its values, and through the spec with every decision fixed."""
    assert space.resolve(candidate.values).fingerprint == candidate.fingerprint
    fixed = space_of(fixed_spec(candidate, space.spec.data, space.objectives, space.spec.search))
    [again] = fixed.enumerate()
    assert (again.values, again.fingerprint) == ({}, candidate.fingerprint)
    assert (again.params, again.flops) == (candidate.params, candidate.flops)
