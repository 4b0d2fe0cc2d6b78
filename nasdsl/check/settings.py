"""The `data`, `search`, `deploy`, `maximize` and `minimize` statements -> their settings."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path

from nasdsl.check.expressions import Expressions
from nasdsl.check.findings import Findings
from nasdsl.check.inputs import absolute
from nasdsl.diagnostics import Mistake, Span, closest, suggest
from nasdsl.expressions.calls import arguments_of
from nasdsl.expressions.evaluator import ConstantReader, Undecided, wrong_value
from nasdsl.expressions.scope import Site
from nasdsl.ir.data import BUILT_IN, COLUMN_OPTIONS, MAIN, PATH_OPTIONS, TABLE_OPTIONS, DataSettings
from nasdsl.ir.deploy import NO_HALVES, Deploy
from nasdsl.ir.expressions import Choice, Expression, Items, Name, Value
from nasdsl.ir.metrics import METRICS, PENALISED
from nasdsl.ir.search import SearchSettings
from nasdsl.ir.statements import Use
from nasdsl.ir.training import COSTS, Objective
from nasdsl.syntax.explain import ONE_OBJECTIVE
from nasdsl.vocabulary.kinds import WrongValue
from nasdsl.vocabulary.options import Option, Word
from nasdsl.vocabulary.settings import DATA, DEPLOY, MAXIMIZE, SEARCH, MetricName

Strategies = Mapping[str, Sequence[Option]]
"""Each strategy's own options."""


@dataclass(frozen=True)
class Settings:
    findings: Findings
    expressions: Expressions
    site: Site

    def data(self, use: Use | None, folder: Path) -> DataSettings:
        if use is None:
            return DataSettings()
        values = self._read(use, DATA)
        source = arguments_of(use, DATA).get("source")
        if isinstance(source, Name) and values.get("source") == source.name not in BUILT_IN:
            near = closest(source.name, BUILT_IN)
            hint = f'a path goes in quotes: "{source.name}". Built in: {", ".join(BUILT_IN)}'
            message = f"there is no built-in data named `{source.name}`"
            self.findings.error(source.span, message, f"did you mean `{near}`?" if near else hint)
        reconstructs = values.get("target") == (MAIN,)
        for key in TABLE_OPTIONS if values.get("source") in BUILT_IN else ():
            if key in values and not (key == "target" and reconstructs):
                message = f"`{key}` is for a table, and `{values['source']}` holds images"
                self.findings.error(arguments_of(use, DATA)[key].span, message, "remove it")
        for key in PATH_OPTIONS:
            if isinstance(values.get(key), str) and values[key] not in BUILT_IN:
                if not values[key].isprintable():
                    span, hint = arguments_of(use, DATA)[key].span, "write `/` between folders"
                    self.findings.error(span, "a backslash in this path is read as an escape", hint)
                values[key] = absolute(values[key], folder)
        if "shape" in values and not ({"source", "classes", "outputs"} & {*values} or reconstructs):
            hint = "add `classes=10`, or `outputs=1` for a regression"
            self.findings.error(use.word_span, "`shape` alone does not say what to predict", hint)
        if len(values.get("size", ())) > 2:
            hint = "to set the channels too, write `shape=28x28x1` for grey or `x3` for colour"
            span = arguments_of(use, DATA)["size"].span
            self.findings.error(span, "`size` is a height and a width, such as 28x28", hint)
        if "classes" in values and "outputs" in values:
            self.findings.error(use.word_span, "both `classes` and `outputs` are given", "keep one")
        return DataSettings(**values)

    def search(self, use: Use | None, strategies: Strategies) -> SearchSettings:
        if use is None:
            return SearchSettings()
        written = arguments_of(use, SEARCH).get("strategy")
        name = "auto"
        with self.findings.collecting():
            name = self._constant(SEARCH.options[0], written) if written else name
            if written and name not in strategies:
                hint = suggest(name, strategies)
                raise Mistake(written.span, f"there is no strategy `{name}`", hint)
        own = tuple(strategies.get(name, ()))
        values = self._read(use, replace(SEARCH, options=SEARCH.options + own))
        options = {option.name: values.pop(option.name) for option in own if option.name in values}
        return SearchSettings(**values, options=options)

    def deploy(self, use: Use | None, search: SearchSettings) -> Deploy | None:
        if use is None:
            return None
        deploy = Deploy.of(**self._read(use, DEPLOY))
        if not deploy.is_possible:
            self.findings.error(use.given["precision"].span, NO_HALVES, "use `int8` or `float32`")
        if search.ensemble > 1:
            hint = "remove `ensemble` from the `search` line"
            self.findings.error(use.word_span, "a device gets one network, not an ensemble", hint)
        return deploy

    def objectives(
        self, uses: list[Use], data: DataSettings
    ) -> tuple[tuple[Objective, ...], dict[str, Span]]:
        objectives, spans = [], {}
        task = data.signature.task if data.signature else data.task
        task = None if task == "mixed" else task
        metric = replace(MAXIMIZE.options[0], kind=MetricName(COSTS, task=task))
        for use in uses:
            if objective := self._objective(use, replace(MAXIMIZE, options=(metric,))):
                if objective.metric in spans:
                    message = f"`{objective.metric}` is already an objective"
                    self.findings.error(use.word_span, message, "remove this line")
                objectives.append(objective)
                spans[objective.metric] = use.span
        return tuple(objectives), spans

    def check_ensemble(
        self, search: SearchSettings, objectives: Sequence[Objective], spans: Mapping[str, Span]
    ) -> None:
        for place, objective in enumerate(objectives if search.ensemble > 1 else ()):
            if place or objective.metric in COSTS:
                message = "an `ensemble` is chosen by one validation metric"
                hint = "remove this, or `ensemble`; `require params <= ...` limits its size"
                self.findings.error(spans[objective.metric], message, hint)
            elif objective.metric == PENALISED:
                message = "an `ensemble` is judged by its answers, which have no penalties"
                self.findings.error(spans[PENALISED], message, "write `minimize val_loss`")

    def _objective(self, use: Use, word: Word) -> Objective | None:
        written = arguments_of(use, MAXIMIZE).get("metric")
        if isinstance(written, Items | Choice):
            self.findings.error(written.span, f"{use.word} takes one metric", ONE_OBJECTIVE)
            return None
        metric = self._read(use, word).get("metric")
        if not arguments_of(use, MAXIMIZE):
            example = "val_accuracy" if use.word == "maximize" else "val_loss"
            self.findings.error(use.word_span, f"{use.word} what?", f"write `{use.word} {example}`")
        if metric is None:
            return None
        maximize = use.word == "maximize"
        if metric in METRICS and METRICS[metric].maximize not in (maximize, None):
            hint = f"write `{'minimize' if maximize else 'maximize'} {metric}`"
            self.findings.error(use.word_span, "this would search for the worst model", hint)
        return Objective(metric=metric, maximize=maximize)

    def _read(self, use: Use, word: Word) -> dict[str, Value]:
        self.findings.check_keys(use, word.by_name, [word.options[0].name])
        values = {}
        for key, expression in arguments_of(use, word).items():
            with self.findings.collecting():
                is_column = word is DATA and key in COLUMN_OPTIONS
                values[key] = self._constant(word.by_name[key], expression, is_column)
        return values

    def _constant(self, option: Option, expression: Expression, is_column: bool = False) -> Value:
        try:
            value = self._value(expression, is_column)
            return option.kind.convert(value)
        except Undecided:
            hint = "only counts and the options of layers, blocks and `train` can be searched"
            raise Mistake(expression.span, f"`{option.name}` needs one fixed value", hint) from None
        except WrongValue as problem:
            raise wrong_value(option, value, expression.span, problem) from None

    def _value(self, expression: Expression, is_column: bool) -> Value:
        """A column's name is never a `let`, and may hold dots."""
        if isinstance(expression, Name) and (is_column or expression.name not in self.site.scope):
            return expression.name
        if isinstance(expression, Items):
            return tuple(self._value(item, is_column) for item in expression.items)
        errors = len(self.findings.diagnostics)
        self.expressions.check(expression, self.site)
        if len(self.findings.diagnostics) > errors:
            raise Undecided
        return ConstantReader(None).value(expression, self.site)
