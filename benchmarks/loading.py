"""Time and memory to load a table and an image folder, each at two sizes ten times apart.

    python benchmarks/loading.py

Each load runs in a fresh process. Memory is its peak, less what it held after its imports.
"""

import argparse
import resource
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import numpy as np
import pandas as pd
import psutil
from PIL import Image

from nasdsl.data.dataset import load_dataset
from nasdsl.ir.data import DataSettings


def write_table(path: Path, rows: int) -> None:
    """Six numbers (one with gaps), two categories, a date and a two-class target."""
    random = np.random.default_rng(0)
    table = pd.DataFrame(random.normal(size=(rows, 6)).round(4), columns=list("abcdef"))
    table.loc[random.random(rows) < 0.05, "a"] = np.nan
    table["colour"] = random.choice(["red", "green", "blue"], rows)
    table["shop"] = random.choice([f"shop {number}" for number in range(20)], rows)
    table["day"] = np.datetime64("2020-01-01") + random.integers(1500, size=rows)
    table["sold"] = np.where(table["b"] + random.normal(size=rows) > 0, "yes", "no")
    table.to_csv(path, index=False)


def write_images(folder: Path, count: int) -> None:
    """Colour JPEGs of 40 to 58 pixels a side, in ten classes."""
    random = np.random.default_rng(0)
    for label in range(10):
        side = 40 + 2 * label
        (folder / str(label)).mkdir(parents=True)
        for number in range(count // 10):
            image = Image.fromarray(random.integers(256, size=(side, side, 3), dtype=np.uint8))
            image.save(folder / str(label) / f"{number}.jpg")


def load(path: Path) -> None:
    """Print the seconds and the megabytes."""
    settings = DataSettings(size=(64, 64)) if path.is_dir() else DataSettings(target=("sold",))
    before, start = psutil.Process().memory_info().rss, time.perf_counter()
    with tempfile.TemporaryDirectory() as scratch:
        load_dataset(settings, path, folds=None, seed=0, scratch=Path(scratch))
        seconds = time.perf_counter() - start
    unit = 1 if sys.platform == "darwin" else 1024
    print(seconds, (resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * unit - before) / 1e6)


def run(*arguments: object) -> str:
    """In a process of its own, since a child inherits its parent's peak of memory."""
    command = [sys.executable, __file__, *map(str, arguments)]
    return subprocess.run(command, check=True, stdout=subprocess.PIPE, text=True).stdout


def compare() -> None:
    print("| data | seconds | MB |\n| --- | --- | --- |")
    for kind, counts in (("rows", (100_000, 1_000_000)), ("images", (5_000, 50_000))):
        for count in counts:
            with tempfile.TemporaryDirectory() as folder:
                path = Path(folder) / "data"
                run(path, f"--{kind}", count)
                seconds, megabytes = map(float, run(path).split())
            print(f"| {count:,} {kind} | {seconds:.2f} | {megabytes:.0f} |", flush=True)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("path", nargs="?", type=Path, help="load only this")
    parser.add_argument("--rows", type=int, help="write a table to the path instead")
    parser.add_argument("--images", type=int, help="write an image folder to the path instead")
    options = parser.parse_args()
    if options.path is None:
        compare()
    elif options.rows:
        write_table(options.path, options.rows)
    elif options.images:
        write_images(options.path, options.images)
    else:
        load(options.path)


if __name__ == "__main__":
    main()
