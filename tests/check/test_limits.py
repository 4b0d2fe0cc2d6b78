"""Each stated limit gives an error. Without it, these would hang or overflow the stack."""

import pytest

import nasdsl
from nasdsl import limits

DOUBLING = (
    "".join(f"block b{n} {{ b{n + 1}; b{n + 1} }}\n" for n in range(30)) + "block b30 { zero }"
)
CALLS = "".join(f"block b{n} {{ b{n + 1} }}\n" for n in range(100)) + "block b100 { zero }"
NAMES = "".join(f"let a{n} = (a{n + 1} + 1)\n" for n in range(500)) + "let a500 = 1"
LISTS = "".join(f"let a{n} = [a{n + 1}, a{n + 1}]\n" for n in range(50)) + "let a50 = 1"
CASES = {
    "characters": ("#" * limits.MAX_CHARACTERS, "", "too long"),
    "tokens": ("", "dense " + "1|" * limits.MAX_TOKENS + "1", "statement is too long"),
    "count": ("", "dense[1..1000000000] 4", "too large"),
    "computed count": ("let n = 1000|2000", "zero[(n * n)]", "too large"),
    "nested counts": ("", "stack[100] { stack[100] { zero[100] } }", "too large"),
    "statements": ("", "zero;" * (limits.MAX_STATEMENTS + 1), "too large"),
    "doubling blocks": (DOUBLING, "b0", "too large"),
    "power": ("", "dense (9 ^ 9 ^ 9)", "too large"),
    "number": ("", "dense " + "9" * 5000, "too large"),
    "exponent": ("", "dense 1e999", "too large"),
    "shape": ("", "reshape 2x2; upsample[5000]", "more than 1e+18 values"),
    "steps": ("", "dropout 0:0.5:1e-300", "too small"),
    "factors": ("", "dropout 1e-9:0.5:x1.0001", "too small"),
    "waves": ("", "embedding 1G vocab=9 positions=sinusoidal", "at most 65,536"),
    "list": (LISTS, "dense len(a0)", "too long"),
    "braces": ("", "stack {" * 5000 + "}" * 5000, "too deeply"),
    "parentheses": ("", "dense " + "(" * 5000 + "1" + ")" * 5000, "too deeply"),
    "operators": ("", "dense (1" + " + 1" * 5000 + ")", "too deeply"),
    "comparisons": ("require 1" + " < 2" * 5000, "", "too deeply"),
    "else if": ("let a = 1|2", "if a == 0 {} else " * 60 + "{}", "too deeply"),
    "calls": (CALLS, "b0", "too deeply"),
    "names": (NAMES, "dense a0", "too deeply"),
    "recursion": ("block a { b }; block b { a }", "a", "calls itself"),
    "recursion through a value": ("block a(f) { f f=f }", "a f=a", "calls itself"),
}


def text_of(top, body):
    return f"data shape=4 classes=3\n{top}\nmodel {{ {body} }}"


@pytest.mark.parametrize("case", CASES)
def test_it_is_refused(case):
    top, body, reason = CASES[case]
    with pytest.raises(nasdsl.SpecError) as raised:
        nasdsl.parse(text_of(top, body))
    assert reason in raised.value.diagnostics[0].message
    assert max(map(len, str(raised.value).splitlines())) < 400


@pytest.mark.parametrize(
    ("following", "reason"), [(lambda n: n % 3, "imports itself"), (int, "too many imports")]
)
def test_imports_end(following, reason):
    def read(file):
        return f'import "{following(int(file[:-4]) + 1)}.nas"'

    with pytest.raises(nasdsl.SpecError, match=reason):
        nasdsl.parse('import "1.nas"\nmodel {}', "0.nas", read=read)


def test_a_value_that_is_named_twice_is_worked_out_once():
    lets = "".join(f"let a{n} = [(a{n + 1}[0] + a{n + 1}[0])]\n" for n in range(35))
    spec = nasdsl.parse(text_of(f"{lets}let a35 = [1]", "dense a0[0]"))
    assert spec.warnings == ()
