"""Seconds and memory for each command of a job, on tables from small to large.

python -m benchmarks.commands [ROWS ...]
"""

import argparse
import subprocess
import sys
import tempfile
import time
from contextlib import suppress
from pathlib import Path

import psutil

from benchmarks.live.processes import NASDSL
from benchmarks.loading import write_table
from harness.soak import memory_of

COMMANDS = (
    "init sales.csv --target sold",
    "check sales.nas",
    "search sales.nas --time 30s",
    "results runs/sales",
    "report runs/sales",
    "codegen runs/sales",
    "export runs/sales",
    "export runs/sales --refit",
    "predict runs/sales sales.csv -o answers.csv",
)


def cost(command: str, folder: Path) -> str:
    """The seconds, and the peak memory of all its processes."""
    arguments = [*NASDSL, *command.split()]
    started, peak = time.perf_counter(), 0
    with (folder / "log").open("w") as log:
        process = psutil.Popen(arguments, cwd=folder, stdout=log, stderr=subprocess.STDOUT)
        while process.poll() is None:
            with suppress(psutil.Error):
                peak = max(peak, memory_of(process))
            time.sleep(0.05)
    if process.returncode:
        sys.exit((folder / "log").read_text())
    return f"{time.perf_counter() - started:.1f} s, {peak / 1e9:.1f} GB"


def costs(rows: int) -> list[str]:
    with tempfile.TemporaryDirectory() as folder:
        write_table(Path(folder) / "sales.csv", rows)
        return [cost(command, Path(folder)) for command in COMMANDS]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("rows", nargs="*", type=int, default=[1_000, 100_000, 1_000_000])
    sizes = parser.parse_args().rows
    print("| command |", *(f"{rows:,} rows |" for rows in sizes))
    print("| --- " * (len(sizes) + 1) + "|")
    for command, *cells in zip(COMMANDS, *map(costs, sizes), strict=True):
        print(f"| `{command}` |", *(f"{cell} |" for cell in cells))


if __name__ == "__main__":
    main()
