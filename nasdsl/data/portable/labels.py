"""When two spellings are one label, and when a word stands for a gap."""

import re
import unicodedata
from collections import Counter, defaultdict
from collections.abc import Callable, Iterable, Sequence

GAP_WORDS = ("", "?", "na", "n/a", "#n/a", "<na>", "nan", "nat", "null")
YES_OR_NO = {
    **dict.fromkeys(("1", "true", "yes", "y", "Y", "t", "T"), 1),
    **dict.fromkeys(("0", "false", "no", "n", "N", "f", "F"), 0),
}


def tidy(value: object) -> str:
    """As it is written, apart from what cannot be seen: spacing, and the form of accents."""
    return unicodedata.normalize("NFKC", " ".join(str(value).split()))


def loose_key(value: object) -> str:
    """The same for values that differ only in case, or in how a number is written."""
    text = tidy(value)
    if re.fullmatch(r"[+-]?\d{1,15}(\.\d*)?", text):
        return repr(float(text)).removesuffix(".0")
    return text.casefold() if len(text) > 1 else text  # "a" and "A" may be two classes.


def undotted(key: str) -> str:
    return key.removesuffix(".") if key[-2:-1].isalpha() else key


def distinct_keys(spellings: Sequence[str]) -> list[str]:
    """A key for each of one column's spellings. `Paris` and `paris` share one.

    Those that may well differ are their own keys: `mW` and `MW`, `250.1` and `250.10`.
    """
    keys = [loose_key(text) for text in spellings]
    known = set(keys)
    keys = [undotted(key) if undotted(key) in known else key for key in keys]
    alike = defaultdict(set)
    for text, key in zip(spellings, keys, strict=True):
        alike[key].add(tidy(text))
    is_whole = all(re.fullmatch(r"-?\d+", key) or key in GAP_WORDS for key in alike)
    apart = {
        key
        for key, texts in alike.items()
        if len(texts) > 1 and spelling_matters(key, texts, is_whole)
    }
    return [tidy(text) if key in apart else key for text, key in zip(spellings, keys, strict=True)]


def spelling_matters(key: str, texts: set[str], is_whole: bool) -> bool:
    if re.fullmatch(r"[\d.-]+", key):
        # A column of whole numbers may have passed through floats: 7.0 is 7, but 007 is not.
        return not is_whole or len({text.partition(".")[0] for text in texts}) > 1
    is_symbol = any(re.fullmatch(r"\w?[a-z][A-Z]\w?|[A-Z][a-z]", text) for text in texts)
    return is_symbol and key not in ("no", "ok", *GAP_WORDS)


def places_among(values: Iterable[object], known: Sequence[object]) -> list[int]:
    return list(map(place_finder(known), values))


def place_finder(known: Sequence[object]) -> Callable[[object], int]:
    """A value's place in `known`, or -1: as it is written, or else if only one is like it."""
    exact = {tidy(label): place for place, label in enumerate(known)}
    keys = [loose_key(label) for label in known]
    counts = Counter(keys)
    like = dict.fromkeys(GAP_WORDS, exact.get("", -1))
    like |= {key: place for place, key in enumerate(keys) if counts[key] == 1}

    def place_of(value: object) -> int:
        if (place := exact.get(tidy(value))) is not None:
            return place
        return like.get(key := loose_key(value), like.get(undotted(key), -1))

    return place_of
