"""A candidate -> source that needs nothing from nasdsl. Imports neither NumPy, pandas nor Keras."""

import subprocess
from dataclasses import dataclass
from functools import cached_property, partial
from pathlib import Path

import jinja2

from nasdsl.data import assembly
from nasdsl.data.preprocessor import Preprocessor, scale_for
from nasdsl.emit import recipe
from nasdsl.emit.copying import (
    defined_names,
    definitions_for,
    free_names,
    imports_for,
    standalone_definitions,
)
from nasdsl.emit.printer import WIDTH, Code, Printer, one_line
from nasdsl.ir.data import BUILT_IN, DataSettings
from nasdsl.ir.graph import Call, Graph
from nasdsl.ir.own import DEFINED, PLUGIN, PLUGIN_FILE, OwnCode
from nasdsl.ir.search import SearchSettings
from nasdsl.ir.tasks import Asked
from nasdsl.ir.training import Objective, Training
from nasdsl.layers.pretrained import frozen_calls

TEMPLATES = Path(__file__).parent / "templates"
USAGE = """\
    python model.py train [DATA]    train from scratch
    python model.py predict DATA    answer with the model.keras beside this file, as CSV
"""
PREPARATION = '''\
"""How the data of model.py is read, split and prepared, and how its answers are written.

The search ran this same code. What is particular to the data stands at the end.
"""'''


@dataclass(frozen=True)
class TrainingPlan:
    """What the template needs to write one call of `fit`."""

    training: Training
    task: Asked
    objective: Objective
    is_alone: bool
    """If not, it is one of an ensemble, and has no constants at the top of the file."""
    is_masked: bool
    """Whether the targets are masks with an `ignore_label`."""

    def _length(self, name: str, value: object) -> Code:
        return Code(name if self.is_alone else value)

    @property
    def epochs(self) -> Code:
        return self._length("EPOCHS", self.training.epochs)

    @property
    def steps(self) -> Code:
        return self._length("STEPS", self.training.steps)

    @property
    def batch(self) -> Code:
        return self._length("BATCH_SIZE", self.training.batch)

    @property
    def stopping(self) -> Call | None:
        return recipe.stopping_call(self.training, self.objective)

    @property
    def callbacks(self) -> list[Call]:
        """Those of Keras that read the scores."""
        plateau = recipe.plateau_call(self.training, self.objective)
        return list(filter(None, [self.stopping, plateau]))

    def formula(self, metric: str) -> object:
        return assembly.formula(metric, self.training, self.task)

    @property
    def patience(self) -> Code | None:
        patience = None if self.stopping else self.training.patience
        return None if patience is None else self._length("PATIENCE", max(1, patience))

    @property
    def metrics(self) -> list[str]:
        watched = dict.fromkeys([self.objective.metric, self.training.monitor])
        return [metric for metric in watched if metric and metric != "val_loss"]

    @property
    def optimizer(self) -> Call:
        length = "length" if self.training.steps else f"{self.epochs} * steps"
        return recipe.optimizer_call(self.training, Code(length))

    @property
    def plain_loss(self) -> Call:
        return recipe.loss_call(self.training, self.task)

    @property
    def uncalibrated_loss(self) -> Call:
        build_call = recipe.build_masked_loss_call if self.is_masked else recipe.loss_call
        return build_call(self.training, self.task)

    @property
    def keras_loss(self) -> object:
        assert isinstance(self.task, str)
        return recipe.evaluation_calls(self.training, self.task, ())[0]

    @property
    def compiles_own_code(self) -> bool:
        return self.training.optimizer == "muon" or not str(self.loss.target).startswith("losses.")

    @property
    def loss(self) -> Call:
        return recipe.calibrated(self.uncalibrated_loss, self.training, Code("class_weights"))

    def thresholds(self, validation: str) -> str | None:
        """The code that chooses them, given that for the task, the truth and the outputs."""
        if self.training.tunes_thresholds(self.objective):
            return f"best_thresholds({validation})"
        has_any = self.training.has_thresholds(self.objective)
        return f"weighted_thresholds({self.task!r}, class_weights)" if has_any else None

    @property
    def is_one_hot(self) -> bool:
        return recipe.wants_one_hot(self.training, self.task) and not self.is_masked

    @property
    def needs(self) -> list[str]:
        """Of `standalone.py`."""
        used = {
            "Muon": self.training.optimizer == "muon",
            "Reweighted": self.loss != self.uncalibrated_loss,
            "MaskedLoss": self.is_masked,
            "Pinball": self.training.loss == "quantile",
            "OwnLoss": self.plain_loss.name == "OwnLoss",
            "ByTarget": not isinstance(self.task, str),
            "WeightAverage": self.training.average,
            "StopAfter": self.training.steps,
        }
        return list(filter(used.get, used))


@dataclass(frozen=True)
class Source:
    graph: Graph
    """Without the data's scaling."""
    training: Training
    objective: Objective
    preprocessor: Preprocessor
    data: DataSettings
    search: SearchSettings
    title: str
    number: int = 0
    """Which of the trial's repeats and folds it trains."""
    callbacks: tuple[str, ...] = ()
    """The names of those that the search ran, and that a run does not store."""
    own: OwnCode | None = None
    backend: str = "tensorflow"
    """The backend that trained it, which `requirements.txt` lists."""

    def files(self) -> dict[str, str]:
        """`model.py`, and the files that it imports."""
        _, preparation = self._parts
        files = {
            "model.py": self.model_file(),
            "preparation.py": _formatted(PREPARATION, imports_for(preparation), preparation),
        }
        return files | ({PLUGIN_FILE: self._own_source} if self.own else {})

    @property
    def _own_source(self) -> str:
        """Keras can load a model once it knows the classes of its layers."""
        assert self.own is not None
        layers = [DEFINED[key] for key in self.own.names if key[0] == "layer"]
        calls = "".join(f"register_keras_serializable({PLUGIN!r})({name})\n" for name in layers)
        heading = "from keras.saving import register_keras_serializable\n" * bool(layers)
        return heading + self.own.source + f"\n\n{calls}" * bool(layers)

    def _with_own_code(self, body: str) -> str:
        if self.own is None:
            return body
        names = dict.fromkeys(DEFINED[key] for key in self.own.names)
        module = f"{PLUGIN} = SimpleNamespace({', '.join(f'{name}={name}' for name in names)})"
        return f"{self._own_source}\n\n{module}\n\n\n{body}"

    def model_file(self) -> str:
        model, preparation = self._parts
        shared = free_names(model) & defined_names(preparation)
        exported = []
        if self.preprocessor.labels and "LABELS" not in shared:
            shared.add("LABELS")
            exported = ['__all__ = ["LABELS", "build_model", "predict", "train"]']
        imports = f"{imports_for(model)}\nfrom preparation import {', '.join(sorted(shared))}"
        heading = self._heading("preparation.py reads, splits and prepares the data. ")
        return _formatted(heading, self._select_backend(imports), *exported, model)

    def one_file(self) -> str:
        """The two as one, with the network first."""
        model, preparation = self._parts
        model, _, command = model.rpartition("\n\n\n")
        body = f"{model}\n\n\n# Reading data and writing answers\n\n\n{preparation}\n\n\n{command}"
        body = self._with_own_code(body)
        return _formatted(self._heading(""), self._select_backend(imports_for(body)), body)

    def bare(self) -> str:
        """The network and its `compile` call."""
        task, printer = self.preprocessor.signature.asked, Printer()
        compilable = ("Muon", "MaskedLoss", "Pinball", "OwnLoss", "ByTarget")
        compiled = [name for name in self.plan.needs if name in compilable]
        loss = recipe.loss_call(self.training, task, self.plan.metrics)
        metrics = recipe.metric_calls(self.plan.metrics, task)
        if (ignore_label := self.preprocessor.signature.ignore_label) is not None:
            # The caller passes unencoded masks, whose ignored pixels Keras's metrics would score.
            loss, metrics = recipe.build_masked_loss_call(self.training, task, ignore_label), []
        body = self._render(
            "bare",
            printer,
            network=self._network(printer),
            constants=printer.constants,
            standalone=standalone_definitions(compiled),
            optimizer=recipe.optimizer_call(self.training, Code("steps")),
            loss=loss,
            metrics=metrics,
        )
        body = self._with_own_code(f"{definitions_for(body)}\n\n\n{body}")
        return _formatted(f'"""{one_line(self.title)}"""', imports_for(body), body)

    @cached_property
    def _parts(self) -> tuple[str, str]:
        """The model and its preparation, without their imports."""
        preprocessor, printer = self.preprocessor.feeding(self.graphs), Printer()
        model = self._model(printer)
        data = assembly.data_call(
            preprocessor, self._readers, Code("LABELS"), Code("DECIMAL_MARKS")
        )
        decisions = self._render(
            "decisions",
            printer,
            labels=printer.assigned(preprocessor.labels),
            data=printer.expression(data),
            constants=printer.constants,
            splitter=assembly.splitter_call(
                self.data, preprocessor, self.search.folds, self.search.seed
            ),
            held_out=assembly.held_out_paths(self.data),
            fold=self.fold,
        )
        return model, f"{definitions_for(model, decisions)}\n\n\n{decisions}"

    def _model(self, printer: Printer) -> str:
        return self._render(
            "model",
            printer,
            standalone=standalone_definitions(self.plan.needs),
            network=self._network(printer),
            seed=self.search.training_seed(self.number),
            plan=self.plan,
        )

    @property
    def plan(self) -> TrainingPlan:
        signature = self.preprocessor.signature
        is_masked = signature.ignore_label is not None
        return TrainingPlan(
            self.training, signature.asked, self.objective, is_alone=True, is_masked=is_masked
        )

    @property
    def graphs(self) -> list[Graph]:
        return [self.graph]

    @property
    def fold(self) -> int | None:
        return self.search.fold(self.number)

    @property
    def _source(self) -> str | None:
        return self.preprocessor.source if self.preprocessor.learned else self.data.source

    @property
    def _readers(self) -> tuple[assembly.Portable, ...]:
        """For NumPy files, and for the form that this model's data came in."""
        source = self._source or ".npz"
        if self.preprocessor.form == "images" or source.lower().endswith(".npz"):
            return (assembly.NUMPY,)
        if source == "digits":
            return assembly.NUMPY, assembly.DIGITS
        return (assembly.NUMPY, assembly.IDX) + (assembly.KERAS_SET,) * (source in BUILT_IN)

    def _network(self, printer: Printer) -> list[str]:
        return printer.network(self.preprocessor.around(self.graph, self.training))

    def _select_backend(self, imports: str) -> str:
        """Keras reads its backend when it is imported, and defaults to TensorFlow."""
        if self.backend == "tensorflow":
            return imports
        imports = "\n".join(line for line in imports.splitlines() if line != "import os")
        return f'import os\n\nos.environ.setdefault("KERAS_BACKEND", {self.backend!r})\n\n{imports}'

    def _heading(self, remark: str) -> str:
        return f'"""{one_line(self.title)}\n\n{USAGE}\n{remark}Runs on any Keras backend.\n"""'

    def _render(self, template: str, printer: Printer, **values: object) -> str:
        environment = templates()
        environment.filters["py"] = printer.expression
        preprocessor = self.preprocessor
        shapes = [node.shape for node in self.graph.nodes]
        shapes += [each.shape for each in preprocessor.signature.backbones]
        has_channels = preprocessor.form != "table" or any(shape[1:] for shape in shapes)
        inputs = tuple(dict.fromkeys(name for graph in self.graphs for name in graph.inputs))
        made = frozen_calls(preprocessor.signature.backbones)
        values |= {
            "preprocessor": preprocessor,
            "scale_for": partial(scale_for, preprocessor.target_scales),
            "task": preprocessor.signature.asked,
            "inputs": inputs,
            "frozen": {name: made[name] for name in inputs if name in made},
            "has_arrays": preprocessor.reconstructs or preprocessor.signature.answer_axes,
            "training": self.training,
            "objective": self.objective,
            "callbacks": self.callbacks,
            "source": self._source,
        }
        return environment.get_template(f"{template}.py.j2").render(
            values, has_channels=has_channels
        )


def _formatted(*sections: str) -> str:
    """Where ruff cannot be run, the source is only less tidy."""
    source = "\n\n".join(sections) + "\n"
    options = ["--isolated", "--no-cache", "--quiet", f"--line-length={WIDTH}", "-"]
    in_order = [
        "--select=I",
        "--fix",
        "--config=lint.isort.known-local-folder=['plugin','preparation']",
    ]
    try:
        from ruff import find_ruff_bin

        for command in (["check", *in_order], ["format"]):
            source = subprocess.run(
                [find_ruff_bin(), *command, *options],
                input=source,
                capture_output=True,
                encoding="utf-8",
                check=True,
            ).stdout
    except ImportError, OSError, subprocess.CalledProcessError:
        pass
    return source


def templates() -> jinja2.Environment:
    return jinja2.Environment(
        loader=jinja2.FileSystemLoader(TEMPLATES),
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
