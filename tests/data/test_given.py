"""Data from Python in several parts, which must be matched by name."""

import numpy as np
import pandas as pd
import pytest
from data.samples import load_as, reviews

from nasdsl.data.sources import combine_arguments
from nasdsl.errors import DataError

RANDOM = np.random.default_rng(0)
X, HELD = RANDOM.normal(size=(2, 40, 3))
P, Q = RANDOM.normal([0, 100], 1, (40, 2)).T
FORMS = pytest.mark.parametrize("form", [np.asarray, pd.DataFrame])


@FORMS
def test_targets_go_by_their_keys(form):
    data = combine_arguments((form(X), {"p": P, "q": Q}), (form(HELD), {"q": Q, "p": P}))
    [split] = load_as(data).splits
    np.testing.assert_array_equal(split.y[split.validation], split.y[split.train])
    with pytest.raises(DataError, match=r"different names|has the targets"):
        load_as(combine_arguments((form(X), {"p": P, "q": Q}), (form(HELD), {"p": P, "r": Q})))


@FORMS
def test_the_validation_set_alone_may_have_weights(form):
    [split] = load_as(combine_arguments((form(X), pd.Series(P, name="y")), (HELD, P, Q))).splits
    np.testing.assert_allclose(split.weights, [*np.ones(40), *Q])


def test_a_column_called_input_is_a_target_like_any_other():
    table = reviews().rename(columns={"mood": "input"})
    assert load_as(table, "target=input", "embedding 4").preprocessors[0].labels == ("bad", "good")
    with pytest.raises(DataError, match="an autoencoder gives back"):
        load_as(reviews(), "target=input", "embedding 4")


@pytest.mark.parametrize(
    ("data", "message"),
    [
        (combine_arguments((X, P), pd.DataFrame(HELD)), r"each set is \(x, y\)"),
        (({"a": P, "b": Q[:9]}, P), "each needs one row an example"),
        (({"a": X, "b": X}, P), "say which a layer reads"),
        ((X, P, -Q), "weights must be 40 numbers from 0 up"),
    ],
)
def test_parts_that_do_not_fit_are_named(data, message):
    with pytest.raises(DataError, match=message):
        load_as(data)
