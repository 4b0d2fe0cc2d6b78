"""Starting each tool as a process, and timing it from outside."""

import json
import os
import signal
import subprocess
import sys
import tempfile
import time
from dataclasses import dataclass
from pathlib import Path
from typing import Any

ROOT = Path(__file__).parents[2]
NASDSL = [sys.executable, "-m", "nasdsl"]


@dataclass(frozen=True)
class Timing:
    started: float
    seconds: float
    folder: Path

    @property
    def scores(self) -> list[dict[str, float]]:
        log = self.folder / "scores.jsonl"
        return [json.loads(line) for line in log.read_text().splitlines()] if log.exists() else []


def run_peer(data: Path, *, limit: float | None = None, **order: Any) -> Timing:
    folder = Path(tempfile.mkdtemp(dir=data))
    order |= {"data": str(data), "folder": str(folder)}
    (folder / "order.json").write_text(json.dumps(order))
    command = [sys.executable, "-m", "benchmarks.live.peers", str(folder / "order.json")]
    return Timing(*_timed(command, folder, limit), folder)


def run_nasdsl(spec: Path, *flags: str) -> Timing:
    folder = Path(tempfile.mkdtemp(dir=spec.parent))
    command = [*NASDSL, "search", str(spec), "--out", str(folder / "run"), *flags]
    return Timing(*_timed(command, folder, None), folder / "run")


def _timed(command: list[str], folder: Path, limit: float | None) -> tuple[float, float]:
    """When it began, and for how long it ran."""
    start, log = time.time(), folder / "log.txt"
    with log.open("w") as stream:
        process = subprocess.Popen(command, cwd=ROOT, stdout=stream, stderr=stream, process_group=0)
    try:
        if process.wait(limit):
            sys.exit(f"{' '.join(command)} failed:\n{log.read_text()[-3000:]}")
    except subprocess.TimeoutExpired:
        os.killpg(process.pid, signal.SIGKILL)
        process.wait()
    return start, time.time() - start
