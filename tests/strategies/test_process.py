import numpy as np
import pytest
from scipy.optimize import OptimizeResult, approx_fprime

from nasdsl.strategies.surrogate import gp
from nasdsl.strategies.surrogate.gp import FAITHFUL, MISLEADING, Points, Posterior, fit_kernel

GROUPS = np.array([0, 1, 1])


def observe(tilt):
    """Twelve trials, early and at the end. Only the first feature matters."""
    features = np.random.default_rng(0).uniform(-0.5, 0.5, (12, 3))
    earliness = np.repeat([1.0, 0.0], 12)
    points = Points(np.tile(features, (2, 1)), earliness, np.tile(np.arange(12), 2))
    return points, np.sin(4 * points.features[:, 0]) * (1 + tilt * earliness) - earliness


def test_the_fit_descends_the_true_likelihood(monkeypatch):
    points, scores = observe(0.0)
    at = np.random.default_rng(1).normal(0, 0.5, 10)
    seen = {}

    def look(loss, start, **_):
        seen["value"], seen["gradient"] = loss(at)
        seen["slopes"] = approx_fprime(at, lambda x: loss(x)[0], 1e-6)
        return OptimizeResult(x=at, fun=seen["value"])

    monkeypatch.setattr(gp, "minimize", look)
    kernel, _ = fit_kernel(points, scores, GROUPS, FAITHFUL)
    covariance = kernel(points, points) + kernel.noise * np.eye(len(scores))
    misfit = scores @ np.linalg.solve(covariance, scores) + np.linalg.slogdet(covariance)[1]
    assert seen["value"] == pytest.approx((misfit + at @ at) / 2)
    assert seen["gradient"] == pytest.approx(seen["slopes"], abs=1e-3)


@pytest.mark.parametrize("tilt", [0.0, -2.0])
def test_learns_what_matters_and_whether_early_epochs_mislead(tilt):
    points, scores = observe(tilt)
    fits = {prior: fit_kernel(points, scores, GROUPS, prior) for prior in (FAITHFUL, MISLEADING)}
    likelier = max(fits, key=lambda prior: fits[prior][1])
    kernel, _ = fits[likelier]
    assert likelier is (MISLEADING if tilt else FAITHFUL)
    assert kernel.relevance[0] > 2 * kernel.relevance[1]
    assert kernel.tilt.sum() == pytest.approx(tilt, abs=0.3)


def test_with_kriging_believer_a_running_trial_removes_doubt_and_moves_no_forecast():
    points, scores = observe(0.0)
    posterior = Posterior(fit_kernel(points, scores, GROUPS, FAITHFUL)[0], points, scores)
    running = Points(np.array([[0.9, 0.0, 0.0]]), np.zeros(1), np.array([20]))
    beside = Points(np.array([[0.92, 0.0, 0.0]]), np.zeros(1), np.array([-1]))
    before, after = (
        posterior.predict(beside),
        posterior.with_kriging_believer(running).predict(beside),
    )
    assert after[0] == pytest.approx(before[0])
    assert after[1] < before[1] / 2
