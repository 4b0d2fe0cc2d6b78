"""Overlapping windows and near-duplicates, which only the examples' values show."""

from dataclasses import replace

from nasdsl.data.assembly import LINKS, assembled
from nasdsl.data.partition import count_copies
from nasdsl.data.portable.wording import counted
from nasdsl.data.preprocessor import Preprocessor, Relation
from nasdsl.data.reading import Reading
from nasdsl.data.split import Array
from nasdsl.ir.data import DataSettings

MIN_EXAMPLE_COUNT = 20


def link_examples(reading: Reading, settings: DataSettings, stored: Preprocessor | None) -> Reading:
    """Apply the relation that `stored` has, or else the first that the data shows."""
    preprocessor = reading.preprocessor
    if stored and not LINKS.keys() & stored.relations:
        return reading
    if preprocessor.forecast or reading.later_passes is not None:
        return reading
    if len(reading.examples.y) < MIN_EXAMPLE_COUNT or (x := reading.get_comparable()) is None:
        return reading
    for relation in stored.relations if stored else _list_candidates(reading, x, settings):
        if relation not in LINKS:
            continue
        examples = assembled(LINKS[relation])(reading.examples, x)
        if examples is not reading.examples:
            relations = tuple(dict.fromkeys([*preprocessor.relations, relation]))
            preprocessor = preprocessor.model_copy(update={"relations": relations})
            linked = replace(reading, examples=examples, preprocessor=preprocessor)
            return replace(
                linked, notes=[*reading.notes, _describe_link(relation, reading, linked)]
            )
    return reading


def _list_candidates(reading: Reading, x: Array, settings: DataSettings) -> list[Relation]:
    if settings.copies == "independent":
        return []
    if x.ndim == 4:
        return ["images"]
    if settings.group or reading.examples.groups is not None or x.ndim > 4:
        return []
    is_table, signature = reading.preprocessor.form == "table", reading.preprocessor.signature
    candidates: dict[Relation, bool] = {
        "windows": not is_table,
        "rows": not (signature.vocab or settings.is_ordered or reading.preprocessor.time),
    }
    return [relation for relation, applies in candidates.items() if applies]


def _describe_link(relation: Relation, before: Reading, after: Reading) -> str:
    if relation == "windows":
        return (
            "Groups: windows that share readings stay on one side of each split. To split them "
            "apart, write `group=none`."
        )
    count = counted(count_copies(after) - count_copies(before), relation.removesuffix("s"))
    return f"Near-duplicates: {count} nearly repeating another, counted among the copies."
