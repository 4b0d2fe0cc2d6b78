"""How long the language server takes to answer, from the editor's side of a real pipe.

    python benchmarks/editor.py [SPEC ...]

Every question follows an edit at once, as when typing, so the server is checking the file as well.
"""

import argparse
import re
import sys
from collections import defaultdict
from pathlib import Path
from statistics import median
from time import perf_counter

ROOT = Path(__file__).parents[1]
sys.path.insert(0, str(ROOT / "tests"))

from lsp.client import Editor, position  # noqa: E402

PLACES = 40


def measure(editor: Editor, path: Path) -> dict[str, list[float]]:
    """Seconds by kind of answer, at names spread evenly through the file."""
    uri, text = path.absolute().as_uri(), path.read_text(encoding="utf-8")
    names = [found.end() for found in re.finditer(r"#.*|\b([a-z][\w.]*)", text) if found[1]]
    seconds = defaultdict(list)
    for offset in names[:: max(1, len(names) // PLACES)]:
        for kind in ("diagnostics", "completion", "hover", "definition", "formatting"):
            start = perf_counter()
            editor.write(uri, f"{text}# {start}\n")
            if kind == "diagnostics":
                editor.diagnostics(uri)
            elif kind == "formatting":
                options = {"tabSize": 2, "insertSpaces": True}
                editor.request(f"textDocument/{kind}", textDocument={"uri": uri}, options=options)
            else:
                editor.ask_at(kind, uri, position(text, offset))
            seconds[kind].append(perf_counter() - start)
            if kind != "diagnostics":
                editor.diagnostics(uri)
    return seconds


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    largest = max(ROOT.glob("specs/*.nas"), key=lambda path: path.stat().st_size)
    parser.add_argument("specs", nargs="*", type=Path, default=[largest])
    specs = parser.parse_args().specs
    start = perf_counter()
    editor = Editor()
    print(f"start-up: {perf_counter() - start:.2f} s")
    for path in specs:
        print(f"{path.name}: median and slowest, in ms")
        for kind, seconds in measure(editor, path).items():
            print(f"  {kind:12}{1000 * median(seconds):5.0f}{1000 * max(seconds):5.0f}")
    editor.quit()


if __name__ == "__main__":
    main()
