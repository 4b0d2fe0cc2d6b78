"""The facts of a run in an earlier format, as the present one has them."""

from collections.abc import Callable
from typing import Any

Json = dict[str, Any]


def upgraded(facts: dict[str, Json], version: int) -> dict[str, Json]:
    for step in STEPS[version - 1 :]:
        facts = step(facts)
    return facts


def _to_format_2(facts: dict[str, Json]) -> dict[str, Json]:
    """Preprocessors hold every decision on reading, and some defaults have changed."""
    setup = facts["setup"]
    data = setup["data"]
    setup["preprocessors"] = [_preprocessor_from(codec, data) for codec in setup.pop("codecs")]
    for name, fact in facts.items():
        if name.startswith("export:"):
            fact["preprocessor"] = _preprocessor_from(fact.pop("codec"), data)
    data |= {"time": [data["time"]] if data["time"] else [], "copies": "independent"}
    data["text"] = [data["text"]] if data["text"] else []
    data["transform"], setup["inherited"] = "none", ["copies", "transform"]
    setup.pop("commonest", None)
    setup["original_format"] = 1
    setup["recipe"] = {
        "optimizer": "adam",
        "schedule": "constant",
        "average": False,
        "calibrate": False,
    }
    return facts


def _preprocessor_from(codec: Json, data: Json) -> Json:
    """Format 1 calls it a codec."""
    kind = "number" if codec["signature"]["task"] == "regression" else "category"
    codec["targets"] = [{"name": name, "kind": kind} for name in codec["targets"]]
    codec["layout"] = {"decimal_marks": codec.pop("decimal_marks")}
    mean, spread = codec.pop("target_mean"), codec.pop("target_spread")
    codec["target_scales"] = {"none": {"mean": mean, "spread": spread}} if spread else {}
    years = {"last_year": 2076}
    for column in codec["columns"]:
        column["kind"] = column["kind"].replace("token", "tokens")
        if extent := column.pop("extent", None):
            column["options"]["extent"] = extent
        if column["kind"] == "date":
            column["options"] |= years
    day_first, forecast = codec.pop("day_first"), codec["forecast"] or {}
    time, codec["group"] = forecast.pop("time", data["time"]), forecast.pop("series", data["group"])
    order = {} if day_first is None else {"day_first": day_first}
    codec["time"] = [{"name": time, "kind": "moment", "options": years | order}] if time else []
    return codec


def _to_format_3(facts: dict[str, Json]) -> dict[str, Json]:
    """`group` is a list of columns."""
    setup = facts["setup"]
    setup.setdefault("original_format", 2)
    exported = [fact["preprocessor"] for name, fact in facts.items() if name.startswith("export:")]
    for holder in (setup["data"], *setup["preprocessors"], *exported):
        holder["group"] = [holder["group"]] if holder["group"] else []
    return facts


STEPS: list[Callable[[dict[str, Json]], dict[str, Json]]] = [_to_format_2, _to_format_3]
