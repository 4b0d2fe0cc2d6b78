"""Kill a search, or one of its workers, at random moments; then watch a long one for leaks.

python -m benchmarks.soak [--kills 50] [--trials 300]
"""

import argparse
import tempfile
import time
from contextlib import suppress
from pathlib import Path

import psutil

from harness.soak import memory_of, soak, start, trials_in


def watch_growth(folder: Path, trials: int) -> None:
    """The peak memory of all processes in each tenth of the search, and the disk at its end."""
    search, peaks, disks = start(folder, "--trials", str(trials), "--epochs", "2"), {}, {}
    while search.poll() is None:
        tenth = max(0, len(trials_in(folder)) - 1) * 10 // trials
        with suppress(psutil.Error, OSError):
            peaks[tenth] = max(peaks.get(tenth, 0), memory_of(search))
            kept = [folder / "run" / "run.db", *(folder / "run" / "checkpoints").glob("*")]
            disks[tenth] = max(disks.get(tenth, 0), sum(file.stat().st_size for file in kept))
        time.sleep(0.5)
    for tenth, peak in peaks.items():
        sizes = f"memory {peak / 2**20:5.0f} MiB, disk {disks.get(tenth, 0) / 2**20:4.1f} MiB"
        print(f"up to trial {(tenth + 1) * trials // 10:4}: {sizes}")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--kills", type=int, default=50)
    parser.add_argument("--trials", type=int, default=300)
    options = parser.parse_args()
    if options.kills:
        with tempfile.TemporaryDirectory() as folder:
            statuses = [each.status for each in soak(Path(folder), options.kills).trials]
        counts = ", ".join(f"{statuses.count(name)} {name}" for name in sorted(set(statuses)))
        print(
            f"{options.kills} kills: nothing finished was lost or repeated ({counts})", flush=True
        )
    if options.trials:
        with tempfile.TemporaryDirectory() as folder:
            watch_growth(Path(folder), options.trials)


if __name__ == "__main__":
    main()
