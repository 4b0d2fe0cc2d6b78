"""Layout and encoding do not change what a spec means, and printing does not either."""

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import nasdsl
from nasdsl.syntax.parser import parse_text
from nasdsl.syntax.printer import show, show_bare, show_value

PLAIN = """data digits
let größe = 8|16
model {
  if größe > 8 { dense units=größe dropout=0.1|0.2 } else { noise }
  activation relu
}
train lr=1e-3
"""
SPREAD = """# Café: a comment; with { signs = "
train
  lr = 1e-3
model
{
  if größe > 8
  {
    dense units=größe  # after a statement

      # between its lines
      dropout=0.1
        | 0.2
  }
  else { noise; }
  activation relu;;
}
let größe = 8 | 16; data digits"""


@pytest.mark.parametrize(
    "content",
    [
        SPREAD.encode(),
        SPREAD.encode("utf-8-sig"),
        SPREAD.replace("\n", "\r\n").encode(),
        SPREAD.replace("\n", "\r").encode(),
        SPREAD.replace(" ", "\t").encode(),
        SPREAD.replace(" ", "\N{NO-BREAK SPACE}").encode(),
        "# Café\n".encode("cp1252") + PLAIN.encode(),
    ],
    ids=["spread", "BOM", "CRLF", "CR", "tabs", "no-break spaces", "Windows comment"],
)
def test_a_file_reads_the_same(content, tmp_path):
    (tmp_path / "a.nas").write_bytes(content)
    assert nasdsl.load(tmp_path / "a.nas").meaning == nasdsl.parse(PLAIN).meaning


def test_text_with_a_mark_and_crlf_reads_the_same():
    text = "\ufeff" + SPREAD.replace("\n", "\r\n")
    assert nasdsl.parse(text).meaning == nasdsl.parse(PLAIN).meaning


@pytest.mark.parametrize(
    "content", [PLAIN.encode("utf-16"), 'data "a.csv" target="größe"\nmodel {}'.encode("cp1252")]
)
def test_another_encoding_is_named(content, tmp_path):
    (tmp_path / "a.nas").write_bytes(content)
    with pytest.raises(nasdsl.SpecError, match="save the file as UTF-8"):
        nasdsl.load(tmp_path / "a.nas")


def test_a_windows_path_is_never_misread():
    with pytest.raises(nasdsl.SpecError, match="backslash"):
        nasdsl.parse('data "C:\\temp\\new.csv"\nmodel {}')


def test_a_missing_file_is_named(tmp_path):
    with pytest.raises(nasdsl.UsageError, match=r"a\.nas: No such file"):
        nasdsl.load(tmp_path / "a.nas")


def test_carets_stay_under_the_word_after_tabs():
    with pytest.raises(nasdsl.SpecError) as raised:
        nasdsl.parse("model {\r\n\tconv\tfilters=8\r\n}", "cnn.nas")
    assert str(raised.value).splitlines()[1:] == [
        "  --> cnn.nas:2:7",
        "   |",
        " 2 |     conv    filters=8",
        "   |             ^^^^^^^ did you mean `units`?",
    ]


def value_of(text):
    parsed = parse_text(f"let x = {text}", "a.nas")
    assert not parsed.diagnostics
    return parsed.statements[0].value


OPERATORS = st.sampled_from(["+", "-", "*", "/", "//", "%", "^", "<", "==", "and", "or"])
EXPRESSIONS = st.recursive(
    st.sampled_from(["a", "2", "0.5", "500k", "b.units", "[1, 2|3]"]),
    lambda part: st.one_of(
        st.builds("({} {} {})".format, part, OPERATORS, part),
        st.builds("({} if {} else {})".format, part, part, part),
        *(st.builds(form.format, part) for form in ("(-{})", "(not {})", "({})[a + 1]")),
        st.builds("max({}, {})".format, part, part),
    ),
    max_leaves=8,
)


@settings(max_examples=200, derandomize=True, deadline=None, database=None)
@given(EXPRESSIONS)
def test_a_printed_expression_reads_back_the_same(text):
    expression = value_of(text)
    assert repr(value_of(show(expression))) == repr(expression)


@pytest.mark.parametrize(
    "text", ["params <= 20k and flops <= 1M", "a - (b - c) * -d ^ 2", "not (a or b)", "f(a + 1)[0]"]
)
def test_only_needed_parentheses_are_printed(text):
    assert show_bare(value_of(f"({text})")) == text


@settings(max_examples=100, derandomize=True, deadline=None, database=None)
@given(
    st.text().filter(lambda text: "\ufffd" not in text) | st.floats(0, 1e9) | st.integers(0, 10**18)
)
def test_a_printed_value_reads_back_the_same(value):
    written = value_of(show_value(value))
    assert (written.name if hasattr(written, "name") else written.value) == value
