"""Run folders that are written straight into the store, with no training."""

import csv
from functools import cache
from math import ceil, exp
from pathlib import Path
from random import Random

import nasdsl
from nasdsl.data.preprocessor import Preprocessor
from nasdsl.ir.data import BUILT_IN
from nasdsl.run import Run
from nasdsl.space import Space
from nasdsl.store.database import EpochRow, Store, TrialRow
from nasdsl.store.records import Progress, Setup

ROOT = Path(__file__).parents[2]
FASHION = (ROOT / "benchmarks/replay/recorded/fashion_mlp.nas").read_text()
TWO_GOALS = FASHION + "maximize val_accuracy\nminimize params\nsearch repeats=3\n"
HTML = "</script><img src=x onerror=alert(1)><b>[bold red]&amp;{{7*7}}"
"""Text that a page, Plotly, Rich and Jinja would each take for their own markup."""
LABELLED = f"""
data shape=4 classes=10  # {HTML}
let tag = "{HTML}"|"plain"
model {{ dense units=8|16|32|64|128 activation=(relu if tag == "plain" else tanh) }}
"""


@cache
def fashion_table():
    """Real learning curves of all 2,016 candidates of `FASHION`, by their values."""
    with (ROOT / "benchmarks/replay/recorded/fashion_mlp.csv").open() as stream:
        _, *rows = csv.reader(stream)
    return {
        tuple(cell if cell.isalpha() else float(cell) for cell in row[:7] if cell): [
            float(cell) for cell in row[9:]
        ]
        for row in rows
    }


def fashion_curve(values):
    units = [values[f"hidden.{n}.units"] for n in range(values["hidden.count"])]
    return fashion_table()[len(units), *units, values["act"], values["drop"], values["train.lr"]]


def rising_to(score):
    """Curves that end at `score(values)`."""
    return lambda values: [score(values) * (1 - 0.3 * exp(-epoch)) for epoch in (1, 2, 99)]


def write_run(
    folder,
    text=FASHION,
    trials=30,
    *,
    curve=fashion_curve,
    fate=lambda number: "complete",
    reason="diverged: the loss became NaN in epoch 1",
    file="fashion_mlp.nas",
    source=None,
    labels=tuple(range(10)),
    baseline=None,
    seed=0,
    progress=None,
    **facts,
):
    """`fate` gives each trial's status, and `baseline` is a trial's number."""
    spec = nasdsl.parse(text, file)
    space = Space(spec, spec.data.signature or BUILT_IN["digits"])
    rng, clock, rows, epochs = Random(seed), 0.0, [], []
    for number, candidate in enumerate(_distinct(space, trials, rng), 1):
        status, scores = fate(number), curve(candidate.values)
        length = {"complete": len(scores), "failed": 0}.get(status, ceil(len(scores) / 3))
        seconds, best = 0.2 + candidate.params / 1e6, []
        for training in range(spec.search.trainings):
            luck = rng.gauss(0, 0.002) if training else 0
            points = [_metrics(score + luck) for score in scores[:length]]
            best.append(max(points, key=lambda point: point["val_accuracy"], default={}))
            for epoch, point in enumerate(points, 1):
                clock += seconds
                epochs.append(EpochRow(number, training, epoch, seconds, clock, point))
        why = {"failed": reason, "stopped": "others were more promising"}.get(status, "")
        sizes = (candidate.params, candidate.flops, length, length, length * seconds, 0.0, clock)
        rows.append(TrialRow(number, status, why, *sizes, candidate.values, best))

    setup = Setup(
        file=spec.file,
        sources=spec.sources,
        epochs=None,
        search=spec.search,
        objectives=space.objectives,
        data=spec.data.model_copy(update={"source": source or spec.data.source}),
        fingerprint="recorded",
        preprocessors=(Preprocessor(signature=space.signature, source=source, labels=labels),),
        notes=("Task: classification into 10 classes.",),
        training_size=50_000,
        validation_size=10_000,
        baseline=rows[baseline - 1].values if baseline else None,
        versions={"backend": "tensorflow", "nasdsl": nasdsl.__version__},
    ).model_copy(update=facts)
    ended = {"elapsed": clock, "state": "ended", "ending": "the trial budget is spent"}
    Path(folder).mkdir(parents=True, exist_ok=True)
    store = Store(Path(folder))
    store.create()
    store.write(
        {"setup": setup, "progress": Progress(**ended | (progress or {}))}, rows, (), epochs
    )
    return Run(folder)


def write_labelled_run(folder):
    """`HTML` is in every place that holds a user's text, and the winner has it as a value."""
    return write_run(
        folder,
        LABELLED,
        10,
        curve=rising_to(
            lambda values: 0.9 - 1 / values["dense.units"] - (values["tag"] != HTML) / 4
        ),
        fate=lambda number: "failed" if number == 10 else "complete",
        reason=f"error: {HTML}\x1b[2J",
        file="<img src=x>.nas",
        labels=(HTML, *"bcdefghij"),
        notes=(f"Classes: {HTML}.",),
    )


def _distinct(space, count, rng):
    if count > 500 and not space.continuous:
        return rng.sample(list(space.enumerate()), count)
    found = {}
    for _ in range(20 * count):
        if len(found) < count and (candidate := space.sample(rng)):
            found.setdefault(candidate.key, candidate)
    return list(found.values())


def _metrics(accuracy):
    error = 1 - accuracy
    return {"loss": 2.5 * error, "val_loss": 2.8 * error, "val_accuracy": accuracy}


def mixed(number):
    return "failed" if number % 14 == 0 else "stopped" if number % 3 == 0 else "complete"
