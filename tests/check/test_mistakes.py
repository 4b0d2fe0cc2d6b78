"""Newcomers' mistakes, and the whole message that each gets.

`mistakes.txt` holds both. After a deliberate change, run this file as a script to write the
messages again, and read the difference.
"""

import re
from pathlib import Path

import pytest

import nasdsl

SNAPSHOTS = Path(__file__).with_name("mistakes.txt")
CASES = {
    title: (spec, message.strip())
    for title, spec, message in re.findall(
        r"^=== ([^\n]*)\n(.*?)^---\n(.*?)(?=^===|\Z)",
        SNAPSHOTS.read_text(encoding="utf-8"),
        re.DOTALL | re.MULTILINE,
    )
}


def error_of(spec):
    with pytest.raises(nasdsl.SpecError) as raised:
        nasdsl.parse(spec)
    return raised.value


@pytest.mark.parametrize("title", CASES)
def test_the_message_says_what_to_do(title):
    spec, message = CASES[title]
    error = error_of(spec)
    assert str(error) == message
    assert all(found.hint for found in error.diagnostics)


if __name__ == "__main__":
    cases = (f"=== {title}\n{spec}---\n{error_of(spec)}\n" for title, (spec, _) in CASES.items())
    SNAPSHOTS.write_text("\n".join(cases), encoding="utf-8")
