"""A run -> the spec for the next search."""

import os
from pathlib import Path

from nasdsl.check.overrides import overridden, with_defaults
from nasdsl.compiler import check_text
from nasdsl.diagnostics import Mistake, Span
from nasdsl.errors import UsageError
from nasdsl.ir.data import BUILT_IN, PATH_OPTIONS
from nasdsl.ir.spec import Spec
from nasdsl.ir.statements import Import, Use
from nasdsl.refine.revisions import leaders_of, revisions
from nasdsl.results.result import Result
from nasdsl.results.stored_run import StoredRun
from nasdsl.space import Candidate, Space
from nasdsl.space.space import like
from nasdsl.syntax.parser import parse_text
from nasdsl.syntax.printer import quoted

Edits = dict[Span, str]


def narrowed_spec(run: StoredRun, folder: Path) -> str:
    """The spec's own text with new ranges, for a file in `folder`. The leaders stay candidates."""
    leaders, spec = leaders_of(run) or [run.best], run.spec
    # Each place has its rewrites, the boldest first. One with a comment inside is left alone.
    wishes = {
        revision.span: (revision.widened, revision.narrowed)
        for revision in revisions(run)
        if revision.span.file == spec.file
        and "#" not in spec.text[revision.span.start : revision.span.end]
    }
    edits = {span: rewrites[0] for span, rewrites in wishes.items()}
    if not _holds(run, edits, leaders):
        edits = {}
        for span, rewrites in wishes.items():
            trials = (edits | {span: rewrite} for rewrite in dict.fromkeys(rewrites))
            edits = next((tried for tried in trials if _holds(run, tried, leaders)), edits)
    text = _edited(spec.text, edits | _paths(run, folder))
    for model in (each for each in spec.data.backbones if each.place != each.model):
        place = _seen_from(folder, Path(model.place))
        text = text.replace(quoted(model.model), quoted(place if "/" in place else f"./{place}"))
    return text


def _edited(text: str, edits: Edits) -> str:
    for span in sorted(edits, reverse=True):
        text = text[: span.start] + edits[span] + text[span.end :]
    return text


def _holds(run: StoredRun, edits: Edits, leaders: list[Result]) -> bool:
    """Whether the edited spec compiles as cleanly as before, and still builds every leader."""
    old = run.spec
    try:
        spec = check_text(
            _edited(old.text, edits), old.file, old.sources.__getitem__, is_stored=True
        )
        spec = with_defaults(overridden(spec, epochs=run.setup.epochs), run.setup.recipe)
        space = run.setup.preprocessors[0].space(spec)
        is_quiet = len(spec.warnings) <= len(old.warnings)
        return is_quiet and all(_builds(space, result.candidate) for result in leaders)
    except UsageError, Mistake:
        return False


def _builds(space: Space, candidate: Candidate) -> bool:
    built = space.attempt(like(candidate))
    return isinstance(built, Candidate) and built.fingerprint == candidate.cut_to(None).fingerprint


def _paths(run: StoredRun, folder: Path) -> Edits:
    """Imports and data as seen from `folder`. The data is what the run really read."""
    spec, start = run.spec, run.working_folder()

    def written(path: str | Path) -> str:
        return str(path) if path in BUILT_IN else quoted(_seen_from(folder, start / path))

    edits: Edits = {}
    statements = parse_text(spec.text, spec.file).statements
    for statement in statements:
        if isinstance(statement, Import) and not statement.shipped:
            edits[statement.span] = written(Path(spec.file).parent / statement.source)
    source = run.setup.preprocessors[0].source
    data = next(
        (each for each in statements if isinstance(each, Use) and each.word == "data"), None
    )
    if data is None:
        end = len(spec.text)
        return edits | (
            {Span(spec.file, end, end): f"\ndata {written(source)}\n"} if source else {}
        )
    as_written = _as_written(spec).data
    paths = {"source": source or as_written.source}
    paths |= {
        key: value
        for key in PATH_OPTIONS
        if key != "source" and isinstance(value := getattr(as_written, key), str)
    }
    for key, path in paths.items():
        value = (data.main if key == "source" else None) or data.given.get(key)
        if path and value:
            edits[value.span] = written(path)
        elif path:
            edits[data.word_span] = f"data {written(path)}"
    return edits


def _as_written(spec: Spec) -> Spec:
    return check_text(spec.text, spec.file, spec.sources.__getitem__, is_stored=True)


def _seen_from(folder: Path, path: Path) -> str:
    """Relative where the two share more than the root, so that a project can be moved."""
    folder, path = folder.resolve(), path.parent.resolve() / path.name
    if folder.parts[:2] != path.parts[:2]:
        return path.as_posix()
    relative = Path(os.path.relpath(path, folder)).as_posix()
    return f"./{relative}" if relative in BUILT_IN else relative
