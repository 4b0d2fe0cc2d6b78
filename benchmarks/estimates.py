"""How often the estimate's interval holds the score on fresh rows, on small real and noise tables.

    python -m benchmarks.estimates [--seed N] [--time SECONDS] [--out DIRECTORY]

Each public table gives samples of two sizes, with its own target and with that target shuffled.
An unedited `init` spec is searched on the sample, and the table's other rows are the fresh ones.
"""

import argparse
import itertools
import subprocess
import tempfile
import warnings
from pathlib import Path

import numpy as np
import pandas as pd
from sklearn import metrics

import nasdsl
from benchmarks.live.processes import NASDSL
from benchmarks.tables import TABLES, read

MIN_TABLE_ROWS = 2_500
SAMPLE_SIZES = (200, 600)
MAX_FRESH_ROWS = 20_000


def score_predictions(
    metric: str, truth: pd.Series, predictions: pd.DataFrame, labels: list[object]
) -> float:
    """With scikit-learn's metrics. `predictions` ends with a column for each of `labels`."""
    if metric == "rmse":
        return metrics.root_mean_squared_error(truth, predictions[truth.name])
    probabilities = predictions.iloc[:, -len(labels) :].to_numpy()
    flags = truth.to_numpy()[:, None] == np.array(labels, object)
    if metric == "loss":
        return float(-np.log(probabilities[flags].clip(1e-7)).mean())
    scored = slice(1, None) if len(labels) == 2 else slice(None)
    return metrics.average_precision_score(flags[:, scored], probabilities[:, scored])


def measure_table(
    name: str, size: int, *, is_noise: bool, options: argparse.Namespace, directory: Path
) -> dict[str, object]:
    target, rng = TABLES[name].target, np.random.default_rng([options.seed, size, is_noise])
    rows = pd.concat(read(name)).sample(frac=1, random_state=rng)
    if is_noise:
        rows[target] = rng.permutation(rows[target])
    sample, fresh = rows[:size], rows[size : size + MAX_FRESH_ROWS]
    stem = directory / f"{name}_{size}_{'noise' if is_noise else 'real'}"
    data, spec = stem.with_suffix(".csv"), stem.with_suffix(".nas")
    sample.to_csv(data, index=False)
    init = [*NASDSL, "init", str(data), "--target", target, "-o", str(spec)]
    subprocess.run(init, check=True, capture_output=True)
    run = nasdsl.search(spec, out=stem, time=options.time, verbose=False, reports=False)
    estimate, best = run.estimate, run.exports["best"]
    labels = list(best.preprocessor.labels)
    score = score_predictions(estimate.metric, fresh[target], run.predict(fresh), labels)
    return {
        "table": stem.name,
        "is_noise": is_noise,
        "metric": estimate.metric,
        "validation": (run.ensemble.scores if run.ensemble else run.best.metrics)[
            f"val_{estimate.metric}"
        ],
        "estimate": estimate.value,
        "low": estimate.low,
        "high": estimate.high,
        "fresh": score,
        "is_covered": estimate.low <= score <= estimate.high,
        "beats_baselines": estimate.beats_baselines,
        "beats_constant": "a constant" not in estimate.unbeaten,
        "shrinkage": best.shrinkage and best.shrinkage.factor,
    }


def main() -> None:
    parser = argparse.ArgumentParser("python -m benchmarks.estimates", description=__doc__)
    parser.add_argument("--seed", type=int, default=0, help="draws the samples")
    parser.add_argument("--time", type=float, help="overrides each spec's budget, in seconds")
    parser.add_argument("--out", type=Path, help="a directory in which the runs are kept")
    options = parser.parse_args()
    warnings.simplefilter("ignore", nasdsl.UnfamiliarValuesWarning)
    names = [name for name in TABLES if sum(map(len, read(name))) >= MIN_TABLE_ROWS]
    results = []
    with tempfile.TemporaryDirectory() as temporary:
        directory = options.out or Path(temporary)
        directory.mkdir(parents=True, exist_ok=True)
        for size, name, is_noise in itertools.product(SAMPLE_SIZES, names, (False, True)):
            results.append(
                measure_table(name, size, is_noise=is_noise, options=options, directory=directory)
            )
            print(
                *(f"{x:.5g}" if isinstance(x, float) else x for x in results[-1].values()),
                flush=True,
            )
    columns = ["is_covered", "beats_baselines", "beats_constant"]
    print(pd.DataFrame(results).groupby("is_noise")[columns].agg(["sum", "count"]))


if __name__ == "__main__":
    main()
