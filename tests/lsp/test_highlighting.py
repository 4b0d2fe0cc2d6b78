"""The TextMate grammar must see the same tokens as the parser."""

import json
import re
from pathlib import Path

import pytest

from nasdsl.syntax.parser import read_tree

ROOT = Path(__file__).parents[2]
FOLDER = ROOT / "grammars"
GRAMMAR = json.loads((FOLDER / "nas.tmLanguage.json").read_text())
FILES = sorted([*ROOT.glob("specs/*.nas"), *ROOT.glob("nasdsl/blocks/*.nas")])
CORNERS = 'data "a#\\".csv" ignore=[\n  iffy, # "\n  b]\n  test = .5\nmodel { é? 1..4; letter }\n'
TEXTS = {f"{path.parent.name}/{path.name}": path.read_text(encoding="utf-8") for path in FILES}
TEXTS["corners"] = CORNERS
BY_TOKEN = {
    "KEY": "entity.other.attribute-name",
    "QUANTITY": "constant.numeric",
    "STRING": "string",
    **dict.fromkeys(["LET", "BLOCK"], "storage.type"),
    **dict.fromkeys(["IF", "ELSE", "REQUIRE", "IMPORT", "AND", "OR", "NOT"], "keyword.control"),
    **dict.fromkeys(["EQUAL", "VBAR", "COLON", "QMARK", "STAR"], "keyword.operator"),
}
BY_RULE = {
    "use": "entity.name.tag",
    "block": "entity.name.function",
    "function": "support.function",
    "let": "variable.other.constant",
    "name": ("variable.other.nas", "constant"),
}


def rules(rule):
    for inner in rule["patterns"]:
        inner = GRAMMAR["repository"][inner["include"][1:]] if "include" in inner else inner
        yield from [inner] if {"match", "begin"} & inner.keys() else rules(inner)


def scopes(text):
    """One for each character, by TextMate's rule: line by line, the earliest match wins."""
    found, stack = [], [GRAMMAR]
    for line in text.split("\n"):
        own, at = [""] * (len(line) + 1), 0
        while True:
            inside = stack[-1]
            patterns = [(inside["end"], None)] if "end" in inside else []
            patterns += [(rule.get("match") or rule["begin"], rule) for rule in rules(inside)]
            hits = [(m, rule) for one, rule in patterns if (m := re.compile(one).search(line, at))]
            if not hits:
                break
            match, rule = min(hits, key=lambda hit: hit[0].start())
            at = match.end()
            if rule is None or "begin" in rule:
                stack = [*stack, rule] if rule else stack[:-1]
                continue
            for group, capture in rule.get("captures", {"0": rule}).items():
                start, end = match.span(int(group))
                own[start:end] = [capture["name"]] * (end - start)
        found += own
    return found


@pytest.mark.parametrize("name", TEXTS)
def test_scopes_agree_with_the_parser(name):
    text = TEXTS[name]
    tree, tokens = read_tree(text, name)
    found = scopes(text)
    expected = [(token, BY_TOKEN[token.type]) for token in tokens if token.type in BY_TOKEN]
    expected += [
        (node.children[0], BY_RULE[node.data])
        for node in tree.iter_subtrees()
        if node.data in BY_RULE
    ]
    for token, scope in expected:
        assert all(one.startswith(scope) for one in found[token.start_pos : token.end_pos]), token
    code = {at for t in tokens if t.type != "_END" for at in range(t.start_pos, t.end_pos)}
    for at, character in enumerate(text):
        if not character.isspace() and character != ";":
            assert found[at].startswith("comment") == (at not in code)


def test_an_unclosed_bracket_ends_at_the_next_brace():
    text = "model { dense units=(1 +\n}\ntrain"
    assert scopes(text)[text.index("train")] == "entity.name.tag.nas"


def test_the_extension_names_files_that_exist():
    manifest = json.loads((FOLDER / "package.json").read_text())
    [language], [grammar] = (manifest["contributes"][key] for key in ("languages", "grammars"))
    assert (grammar["language"], grammar["scopeName"]) == (language["id"], GRAMMAR["scopeName"])
    for file in (manifest["main"], grammar["path"], language["configuration"]):
        assert (FOLDER / file).is_file()
