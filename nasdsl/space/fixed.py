"""A candidate -> a spec with every decision fixed."""

from collections import Counter

from nasdsl.ir.data import BUILT_IN, MAIN, PATH_OPTIONS, DataSettings
from nasdsl.ir.deploy import Deploy
from nasdsl.ir.expressions import Dimensions, Value
from nasdsl.ir.search import SearchSettings
from nasdsl.ir.training import PLAIN_RECIPE, Objective
from nasdsl.layers.structures import OUTPUT
from nasdsl.space.candidate import Candidate
from nasdsl.space.steps import Step
from nasdsl.syntax.printer import quoted, show_value
from nasdsl.vocabulary.settings import DATA, TRAIN


def fixed_spec(
    candidate: Candidate,
    data: DataSettings,
    objectives: tuple[Objective, ...],
    search: SearchSettings,
    deploy: Deploy | None = None,
) -> str:
    """Blocks and repetitions are written out, and branches are wired with `from=`."""
    comments = [f"# {name} = {show_value(value)}" for name, value in candidate.values.items()]
    data_options = {key: value for key, value in data if key in DATA.by_name}
    signature = candidate.signature
    is_plain = signature and not (data.reads or signature.answer_axes or signature.heads)
    if data.source is None and data.shape is None and signature and is_plain:
        width = "classes" if signature.kind.has_labels else "outputs"
        data_options |= {"shape": signature.shape, width: getattr(signature, width)}
        data_options |= {"task": signature.task, "vocab": signature.vocab}
    if candidate.signature and candidate.signature.transforms != ("none",):
        data_options["transform"] = candidate.training.transform
    # Written out, so that the spec repeats the trial whatever the defaults become.
    recipe = candidate.training.model_dump(include={*PLAIN_RECIPE, "epochs", "steps"})
    train = candidate.train | {key: value for key, value in recipe.items() if value is not None}
    trainings = search.model_dump(include={"folds", "repeats"}, exclude_defaults=True)
    lines = [
        *comments,
        data_statement(data_options),
        "",
        "model {",
        *(f"  {line}" for line in _layers(candidate)),
        "}",
        "",
        _line("train", {key: train[key] for key in TRAIN.by_name if key in train}),
        _line("search", {"trials": 1, "seed": search.seed} | trainings),
        *([_line("deploy", dict(deploy))] if deploy else []),
        *(f"{'maximize' if goal.maximize else 'minimize'} {goal.metric}" for goal in objectives),
    ]
    return "\n".join(lines) + "\n"


def data_statement(options: dict[str, Value]) -> str:
    return _line("data", _changed(options, DATA.defaults), main="source")


def _layers(candidate: Candidate) -> list[str]:
    history = candidate.last.history()
    maker: dict[Step, Step] = {}
    for step in history:
        maker[step] = step if step.layer or not step.inputs else maker[step.inputs[0]]
    steps = [step for step in history if step.layer]
    first = [step for step in history if not step.inputs and step.path == MAIN]
    sources = {
        step: [maker[source] for source in step.inputs]
        for before, step in zip([first, *([step] for step in steps)], steps, strict=False)
        if [maker[source] for source in step.inputs] != before
    }
    names, uses = {step: step.path for step in history if not step.inputs}, Counter[str]()
    named = {source for read in sources.values() for source in read}
    for step in steps:
        if step in named:
            name = step.path.replace(".", "_")
            uses[name] += 1
            names[step] = f"{name}_out{uses[name] if uses[name] > 1 else ''}"

    lines = []
    for step in steps:
        assert step.layer is not None
        fitted = ("units", "loss", "axes", "heads") if step.layer is OUTPUT else ()
        given = {key: value for key, value in step.options if key not in fitted}
        options = _changed(given, step.layer.defaults)
        wiring: dict[str, Value] = {"name": names[step]} if step in names else {}
        if read := tuple(names[source] for source in sources.get(step, ())):
            wiring["from"] = read if len(read) > 1 else read[0]
        for each in candidate.signature.backbones if candidate.signature else ():
            if step.layer.name == "pretrained" and options["model"] == each.model:
                options["model"] = each.place
        lines.append(_line(step.layer.name, wiring | options))
    return lines


def _changed(options: dict[str, Value], defaults: dict[str, Value]) -> dict[str, Value]:
    return {key: value for key, value in options.items() if value != defaults[key]}


def _line(word: str, options: dict[str, Value], main: str = "") -> str:
    parts = [word]
    for key, value in options.items():
        if isinstance(value, tuple) and len(value) == 1:
            value = value[0]
        elif key in ("shape", "size") and isinstance(value, tuple) and min(value) > 0:
            value = Dimensions(value)
        is_path = key in PATH_OPTIONS and isinstance(value, str)
        text = quoted(value) if is_path and value not in BUILT_IN else show_value(value)
        parts.append(text if key == main else f"{key}={text}")
    return " ".join(parts)
