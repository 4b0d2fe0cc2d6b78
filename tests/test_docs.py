"""The manual's examples run, and what it copies from the code is current."""

import re
import runpy
import shutil
import subprocess
import sys
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

import nasdsl
from nasdsl import limits
from nasdsl.check.imports import SHIPPED
from nasdsl.layers import LAYERS

ROOT = Path(__file__).parents[1]
PAGES = {
    path.name: path.read_text("utf-8") for path in [ROOT / "README.md", *ROOT.glob("docs/*.md")]
}


def examples_in(language):
    """By page and line."""
    return {
        f"{name}:{text.count(chr(10), 0, fence.start()) + 1}": fence[1]
        for name, text in sorted(PAGES.items())
        for fence in re.finditer(rf"^ *```{language}\n(.*?)^ *```", text, re.DOTALL | re.MULTILINE)
    }


SPECS, PROGRAMS = examples_in("nas"), examples_in("python")


@pytest.mark.parametrize("place", SPECS)
def test_a_spec_compiles(place):
    assert nasdsl.parse(SPECS[place]).warnings == ()


@pytest.mark.parametrize("place", PROGRAMS)
def test_a_program_runs(place, tmp_path, request):
    program, folder = PROGRAMS[place], tmp_path
    shutil.copytree(ROOT / "specs", folder / "specs")
    if "model.onnx" in program:
        request.getfixturevalue("warm")
        folder = export_a_table_model()
    if "keras_tuner" in program:
        program = without_the_wait(program)
    (folder / "example.py").write_text(program, encoding="utf-8")
    done = subprocess.run(
        [sys.executable, "example.py"], cwd=folder, capture_output=True, text=True, check=False
    )
    assert done.returncode == 0, done.stderr
    assert bool(done.stdout) >= ("print(" in program) and "nan" not in done.stdout.split()


def export_a_table_model():
    table = pd.DataFrame({"weight": [n * 37 % 101 / 10 for n in range(100)]})
    table["price"] = np.random.default_rng(0).normal(table["weight"], 2)
    spec = nasdsl.parse("data target=price; model { dense 4 }; train epochs=1")
    run = nasdsl.search(spec, table, verbose=False, reports=False)
    run.export(formats="onnx", data=table)
    table.to_csv(run.path / "best" / "new.csv", index=False)
    return run.path.absolute() / "best"


def without_the_wait(program):
    """KerasTuner's script as it stands needs a download and hours."""
    few = "(np.zeros((20, 28, 28)), np.arange(20) % 10), None"
    program = program.replace("keras.datasets.fashion_mnist.load_data()", few)
    return "import numpy as np\n" + re.sub(r"(max_trials|epochs)=\d+", r"\1=1", program)


def test_the_layer_reference_is_current():
    page = runpy.run_path(str(ROOT / "docs" / "write_layers.py"))["page"]()
    assert PAGES["layers.md"] == page, "run: python docs/write_layers.py"
    for name, layer in LAYERS.items():
        assert f"### `{name}`" in page or not layer.build.__module__.startswith("nasdsl.")


def test_every_shipped_block_is_listed():
    for path in SHIPPED.glob("*.nas"):
        for heading in re.findall(r"^block (.*) \{", path.read_text("utf-8"), re.MULTILINE):
            assert f"| `{heading}` |" in PAGES["blocks.md"]


def test_every_limit_is_stated():
    for name, value in vars(limits).items():
        if name.startswith("MAX_"):
            assert ("10^18" if value == 1e18 else f"| {value:,} |") in PAGES["language.md"]


@pytest.mark.parametrize(
    "page", [*ROOT.glob("*.md"), *ROOT.glob("docs/*.md")], ids=lambda p: p.name
)
def test_every_link_leads_somewhere(page):
    for file, anchor in re.findall(r"\]\((?!http)([^)#]*)#?([^)]*)\)", page.read_text("utf-8")):
        target = page.parent / (file or page.name)
        assert target.exists()
        if anchor:
            headings = re.findall(r"^#+ (.*)", target.read_text("utf-8"), re.MULTILINE)
            assert anchor in [re.sub(r"[^\w -]", "", h).lower().replace(" ", "-") for h in headings]
