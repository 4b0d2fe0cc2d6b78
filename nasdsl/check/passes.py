"""Text -> Spec: the passes, in order."""

from collections.abc import Mapping
from pathlib import Path

from nasdsl.check.endings import endings
from nasdsl.check.expressions import Expressions
from nasdsl.check.facts import Facts
from nasdsl.check.findings import Findings
from nasdsl.check.imports import Loader, ReadFile, read_file
from nasdsl.check.inputs import MODEL_INPUT, Inputs
from nasdsl.check.network import Network
from nasdsl.check.outline import Branches
from nasdsl.check.requires import check_requires
from nasdsl.check.settings import Settings, Strategies
from nasdsl.check.top_level import TopLevel, sort
from nasdsl.diagnostics import SpecError
from nasdsl.expressions.calls import keys_of, too_many_statements
from nasdsl.expressions.scope import Closure, Deferred, Site, top_scope
from nasdsl.ir.metrics import LOSSES, METRICS, PENALISED
from nasdsl.ir.own import DEFINED
from nasdsl.ir.spec import Ending, Module, Spec
from nasdsl.ir.statements import Block, Let
from nasdsl.ir.training import COSTS, Objective
from nasdsl.limits import MAX_STATEMENTS
from nasdsl.vocabulary.settings import TRAIN


def check(
    text: str,
    file: str,
    strategies: Strategies,
    read: ReadFile = read_file,
    *,
    is_stored: bool = False,
) -> Spec:
    """`is_stored` skips the checks that would only keep an existing run from opening."""
    findings = Findings()
    loader = Loader(read, findings)
    statements = loader.load(text, file)
    if not loader.is_checkable:
        raise SpecError(findings.errors, loader.sources)

    site = Site(top_scope(loader.modules, file, None), "")
    top = sort(statements, file, site.scope, findings)
    facts = Facts(findings)
    expressions = Expressions(findings, facts)

    settings = Settings(findings, expressions, site)
    data = settings.data(top.data, folder := Path(file).parent.absolute())
    network = Network(expressions, top.output, Inputs(data, findings))
    search = settings.search(top.search, strategies)
    deploy = settings.deploy(top.deploy, search)
    objectives, spans = settings.objectives(top.objectives, data)
    settings.check_ensemble(search, objectives, spans)
    # A limit, or a block that calls itself, ends the passes.
    with findings.collecting():
        outline = check_definitions(network, loader.modules, site, file)
        outline += _check_model(network, top, site)
        last_layers = _check_ending(network, top)
        findings.check_keys(top.train, TRAIN.by_name, ["optimizer"])
        outline += network.options(top.train, TRAIN, site._replace(path="train"))
        check_requires(expressions, top, site, spans, search)
        expressions.finish(file)
        words, rewires = set(network.words), network.rewires
        network.inputs.finish((top.data or top.model).word_span)
        needs = {} if findings.has_errors else network.inputs.needs(folder, words)
        check_unused(network, site, file)
        _check_monitors(facts, objectives, top)
        if not is_stored:
            _check_comparable_losses(facts, objectives, top)
    if findings.has_errors:
        raise SpecError(findings.errors, loader.sources)

    activations = facts.given.get(f"{top.output.label}.activation", ())
    raw_targets = data.transform == "raw" or any(each != "none" for each in activations)
    named_losses = [
        loss for key in ("train", top.output.label) for loss in facts.given.get(f"{key}.loss", ())
    ]
    class_weights = facts.given.get("train.class_weight", ())
    needs |= {
        "epochs": max(facts.given.get("train.epochs") or [TRAIN.defaults["epochs"]]),
        "convolves": bool(words & {"conv", "deconv", "sepconv", "depthwise"}),
        "raw_targets": raw_targets,
        "losses": tuple(loss for loss in LOSSES if loss in named_losses),
        "implied_class_counts": (
            *facts.given.get(f"{top.output.label}.units", ()),
            *(len(weights) for weights in class_weights if isinstance(weights, tuple)),
        ),
    }
    metrics = [*spans, *facts.given["train.monitor"]]
    used = {"layer": [*words], "loss": named_losses, "metric": metrics}
    return Spec(
        file=file,
        sources=loader.sources,
        modules=loader.modules,
        model=top.model,
        train=top.train,
        requires=top.requires,
        data=data.model_copy(update=needs),
        search=search,
        deploy=deploy,
        objectives=objectives,
        spans=spans | {use.word: use.span for use in (top.data, top.search, top.deploy) if use},
        outline=outline,
        endings=last_layers,
        mentioned=frozenset(facts.mentioned),
        watched=frozenset(facts.watched),
        rewires=rewires,
        own=tuple(sorted(key for key in DEFINED if key[1] in used[key[0]])),
        warnings=tuple(sorted(findings.diagnostics.values(), key=lambda found: found.span)),
    )


def _check_model(network: Network, top: TopLevel, site: Site) -> Branches:
    extent = network.body(top.model.body or (), site)
    if extent.size > MAX_STATEMENTS:
        raise too_many_statements(top.model.word_span)
    return extent.branches


def _check_ending(network: Network, top: TopLevel) -> tuple[Ending, ...]:
    """An author who writes `output` knows of it, so only a softmax before it is a mistake."""
    found: tuple[Ending, ...] = ()
    with network.findings.collecting():
        found = tuple(endings(network.lasts))
    return found if top.is_output_added else ()


def _check_monitors(facts: Facts, objectives: tuple[Objective, ...], top: TopLevel) -> None:
    for name in {*facts.given["train.monitor"]} - {goal.metric for goal in objectives[:1]}:
        if name in METRICS and METRICS[name].maximize is None:
            hint = "say so where it is defined: `@nasdsl.metric(maximize=True)`"
            facts.findings.error(top.train.given["monitor"].span, f"is more `{name}` better?", hint)


def _check_comparable_losses(
    facts: Facts, objectives: tuple[Objective, ...], top: TopLevel
) -> None:
    """`val_loss` is each trial's own loss, so it ranks trials only if they share that loss."""
    losses = {*facts.given.get("train.loss", ()), *facts.given.get(f"{top.output.label}.loss", ())}
    has_default = all(goal.metric in COSTS for goal in objectives)
    is_by_loss = any(goal.metric in ("val_loss", PENALISED) for goal in objectives) or (
        has_default and any(LOSSES[loss].sets_objective for loss in losses & LOSSES.keys())
    )
    for key in ("loss", "quantile") if "quantile" in losses else ("loss",):
        values = set(facts.given.get(f"train.{key}", ()))
        if is_by_loss and len(values) > 1 and key in top.train.given:
            hint = (
                f"give one `{key}`, or rank the trials by a metric such as `val_mae` or `val_auc`"
            )
            message = f"the values of `val_loss` cannot be compared when `{key}` is searched"
            facts.findings.error(top.train.given[key].span, message, hint)


def check_definitions(
    network: Network, modules: Mapping[str, Module], site: Site, file: str
) -> Branches:
    scopes = {id(site.scope): site.scope} | {
        id(bound.scope): bound.scope for bound in site.scope.values() if isinstance(bound, Closure)
    }
    lets = {
        id(bound.expression): bound
        for scope in scopes.values()
        for bound in scope.values()
        if isinstance(bound, Deferred)
    }
    outline: Branches = ()
    for name in dict.fromkeys([file, *modules]):
        for definition in modules[name].definitions:
            if isinstance(definition, Block):
                network.definition(definition, site)
            elif bound := lets.get(id(definition.value)):
                outline += network.definition(definition, bound.site, bound.name)
    return outline


def check_unused(network: Network, site: Site, file: str) -> None:
    """A block that nothing calls is still checked, with its parameters unknown."""
    used = set(network.expressions.used)
    for span, definition in list(network.definitions.items()):
        key = id(definition.value if isinstance(definition, Let) else definition)
        if span.file != file or key in used:
            continue
        closure = site.scope.get(definition.name)
        if isinstance(closure, Closure) and closure.block is definition:
            unknown = dict.fromkeys(keys_of(closure))
            network.inputs.flow = MODEL_INPUT
            network.call(closure, unknown, site._replace(path=f"_{definition.name}"), span)
        network.findings.warn(span, f"nothing uses `{definition.name}`", "use it or remove it")
