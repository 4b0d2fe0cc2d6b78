import re
from pathlib import Path
from random import Random

import pytest

from nasdsl.diagnostics import SpecError
from nasdsl.syntax.formatter import format_text
from nasdsl.syntax.parser import parse_text, read_tree

ROOT = Path(__file__).parents[2]
FILES = sorted([*ROOT.glob("specs/*.nas"), *ROOT.glob("nasdsl/blocks/*.nas")])
CORNERS = """\
import "a # b.nas"
let sizes = [[1, 2], [], [-3]]|[.5, 1e-3]
let n = (-sizes[0][1] - -2 ^ -1 if not (a < b <= 3) and c != "é; {" else min(1, 2) % 3)
block empty() {}
block f(a, b=-1..4, c=16:256:x2) { if a { x? } else if b { y[2|3] [1] } else { let z = 1 } }
"""
TEXTS = {f"{path.parent.name}/{path.name}": path.read_text(encoding="utf-8") for path in FILES}
TEXTS["corners"] = CORNERS


def formatted(text):
    return format_text(text, "spec.nas")


def meaning(text):
    parsed = parse_text(text, "spec.nas")
    assert not parsed.diagnostics, text
    return repr(parsed.statements)


def comments(text):
    return [found.rstrip() for found in re.findall(r'"(?:[^"\\\n]|\\.)*"|(#.*)', text) if found]


def pieces(text):
    """Each token but the ends of statements, with the gap before it; last, the final gap."""
    end = 0
    for token in read_tree(text, "spec.nas")[1]:
        if token.type != "_END":
            yield text[end : token.start_pos], token
            end = token.end_pos
    yield text[end:], None


def respaced(text, rng):
    """Other blanks and line endings, on the same lines."""

    def blanks(least=0):
        return "".join(rng.choices(" \t", k=rng.randint(least, 3)))

    parts = []
    for gap, token in pieces(text):
        lines = [line.strip() for line in gap.split("\n")]
        ending = rng.choice(["\n", "\r\n"])
        if token is None or token.type not in ("_INDEX", "_CALL"):
            parts.append(ending.join(blanks(bool(gap)) + line + blanks() for line in lines))
        parts.append(token or "")
    return "\ufeff" * rng.randint(0, 1) + "".join(parts)


def scrambled(text, rng):
    """Also with line breaks, comments and semicolons wherever the language allows them."""

    def breaks():
        lines = ["\n", "\n\n", f" # {rng.random()} {{\n", '\n#";\n', "\n\n  # [\n\n"]
        return "".join(rng.choices(lines, k=rng.randint(1, 2)))

    parts, depth, previous = [], 0, "{"
    for gap, token in pieces(text):
        goes_on = token is not None and (token.type == "KEY" or token in ("|", "{", "else"))
        may_break = goes_on or (depth and token.type not in ("_INDEX", "_CALL"))
        is_end = not may_break and (re.search("[\n;]", gap) or previous == "{" or token == "}")
        if rng.random() < 0.3 and may_break:
            gap = rng.choice([" ", breaks()])
        elif rng.random() < 0.5 and is_end:
            gap = "".join(rng.choices([";", breaks()], k=rng.randint(1, 2)))
        parts += [gap, token or ""]
        depth += (token in ("(", "[")) - (token in (")", "]"))
        previous = token
    return respaced("".join(parts), rng)


@pytest.mark.parametrize("name", TEXTS)
def test_the_examples_are_formatted(name):
    assert formatted(TEXTS[name]) == TEXTS[name]


@pytest.mark.parametrize("name", TEXTS)
def test_blanks_make_no_difference(name):
    for seed in range(3):
        assert formatted(respaced(TEXTS[name], Random(seed))) == TEXTS[name]


@pytest.mark.parametrize("name", TEXTS)
def test_any_layout_keeps_its_meaning_and_comments_and_settles_at_once(name):
    expected = meaning(TEXTS[name])
    for seed in range(8):
        text = scrambled(TEXTS[name], Random(seed))
        result = formatted(text)
        assert meaning(result) == expected
        assert comments(result) == comments(text)
        assert formatted(result) == result
        assert not re.search(r"[ \t\r]\n|\n\n\n|\A\n|\n\n\Z", result)


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("", ""),
        (" \n\n;\n", ""),
        ("\n\n  #only a comment  ", "#only a comment\n"),
        ("model{dense ? units = 1 : 9 : 2 ;}", "model { dense? units=1:9:2 }\n"),
        ("let  a=( 1+2*-b )|3", "let a = (1 + 2 * -b)|3\n"),
        ("block f ( a , b = [ 1,2 ] ){ }", "block f(a, b=[1, 2]) {}\n"),
        ("data digits;train epochs=1", "data digits\ntrain epochs=1\n"),
        ("model { a; b\nc }", "model {\n  a\n  b\n  c\n}\n"),
        ("model\n{\n\n\ta\n\n\n\tb\n\n}", "model {\n  a\n\n  b\n}\n"),
        ("if a {\nb\n}\nelse\n{\nc\n}", "if a {\n  b\n} else {\n  c\n}\n"),
        ("if a { b }\n  else { c }", "if a { b }\nelse { c }\n"),
        ("train lr=1\nbatch=2\n      |3", "train lr=1\n  batch=2\n  | 3\n"),
        ("data ignore=[\na,# why\n      b,\n]", "data ignore=[\n  a,  # why\n  b,\n]\n"),
        ("require (a\nand b)", "require (a\n  and b)\n"),
        ("model {# one\na\n# two\n}# three", "model {  # one\n  a\n  # two\n}  # three\n"),
        ("model # why\n{ a }", "model  # why\n{ a }\n"),
        ("model { # {\n\n# [\n\na }", "model {  # {\n  # [\n\n  a\n}\n"),
        ("a # [\n\nb", "a  # [\n\nb\n"),
        ("a [1]\nb[1]", "a [1]\nb[1]\n"),
        ("if a {}; # why\nelse", "if a {};  # why\nelse\n"),
    ],
)
def test_layout(text, expected):
    assert formatted(text) == expected
    assert formatted(expected) == expected
    assert meaning(expected) == meaning(text)


def test_only_syntax_errors_stop_it_and_all_are_reported():
    assert formatted("model { Conv2D  filters=1 }") == "model { Conv2D filters=1 }\n"
    with pytest.raises(SpecError) as caught:
        formatted("train lr=\nmodel {\n  dense units=1,\n}\n")
    assert re.findall(r"spec\.nas:(\d+)", str(caught.value)) == ["1", "3"]
