"""Shrinkage of predictions towards a constant, for a model that does not clearly beat one."""

from dataclasses import replace

import numpy as np

from nasdsl.data.evaluation import Evaluation, Thresholds, get_constant, get_selection_objective
from nasdsl.exporting.cross_fitting import CrossFitted
from nasdsl.ir.shrinkage import Shrinkage
from nasdsl.ir.training import Objective

FACTORS = [step / 20 for step in range(21)]
MAX_FACTOR = 0.9
"""A larger factor would change the predictions too little to be worth a layer."""
MIN_SIGNIFICANT_Z = 2.5
MIN_RELATIVE_GAIN = 0.15
"""Of the constant's loss. One outlier can make even a large gain statistically insignificant."""
MIN_ROW_COUNT = 20


def fit_shrinkage(cross_fitted: CrossFitted) -> Shrinkage | None:
    """None if the cross-fitted predictions clearly beat the constant as they are.

    The factor with the least loss is reduced by the positive-part James-Stein rule.
    """
    scorer, signature = cross_fitted.scorer, cross_fitted.scorer.split.signature
    has_own_targets = signature.answer_axes or scorer.split.y is scorer.split.x  # Maps, or inputs.
    if not scorer.training.calibrate or has_own_targets or len(scorer.rows) < MIN_ROW_COUNT:
        return None
    split, predictions = scorer.split, cross_fitted.get_held_out()
    constant = tuple(get_constant(split, split.train, scorer.training, scorer.objective).tolist())
    objective = get_selection_objective(signature, scorer.objective)
    is_r2 = objective.metric == "val_r2"  # The constant scores 0 by it.
    loss = replace(scorer, objective=Objective.of("val_rmse") if is_r2 else objective)

    def shrink(factor: float) -> np.ndarray:
        return np.asarray(Shrinkage(factor=factor, constant=constant).apply(predictions))

    gain, standard_error = loss.compare(predictions, shrink(0))
    if gain > min(
        MIN_SIGNIFICANT_Z * standard_error, MIN_RELATIVE_GAIN * abs(loss.score(shrink(0)))
    ):
        return None
    factor = max(FACTORS, key=lambda factor: loss.objective.gain(loss.score(shrink(factor))))
    gain, standard_error = loss.compare(shrink(factor), shrink(0))
    z = 2 * gain / standard_error if gain > 0 else 0  # That of the factor, for a quadratic loss.
    factor = max(factor * (1 - 1 / max(z, 1) ** 2), Shrinkage.MIN_FACTOR)
    shrinkage = Shrinkage(factor=round(factor, 2), constant=constant)
    shrunk = cross_fitted.transform(shrinkage.apply).get_thresholded()
    is_harmful = scorer.is_better(cross_fitted.get_thresholded(), shrunk)
    return None if factor > MAX_FACTOR or is_harmful else shrinkage


def choose_thresholds(cross_fitted: CrossFitted, shrinkage: Shrinkage) -> Thresholds:
    """A model that has learned nothing gets the constant's, since any others would fit noise."""
    scorer, predictions = cross_fitted.scorer, cross_fitted.get_held_out()
    if shrinkage.factor <= Shrinkage.MIN_FACTOR:
        if scorer.objective.metric == "val_pr_auc":
            return ()  # The constant's best F1 would give every row the rare label.
        predictions = np.broadcast_to(shrinkage.constant, predictions.shape)
    evaluation = Evaluation.of(scorer.split, scorer.training, scorer.objective, ())
    return evaluation.thresholds(scorer.rows, shrinkage.apply(predictions))
