"""The same trials in nasdsl, KerasTuner and an expert's set-up; and how soon commands answer.

python -m benchmarks.same_trials [dense] [conv] [startup]
"""

import argparse
import subprocess
import sys
import tempfile
import time
from pathlib import Path
from statistics import fmean, median

import nasdsl
from benchmarks.live.processes import NASDSL, run_nasdsl, run_peer
from benchmarks.live.tasks import FASHION, PLAIN_RECIPE, SPECS, TASKS, write_data

# Trials, epochs, training and validation images, and the peers.
WORK = {
    "dense": (12, 5, 50_000, 10_000, ("kt-given", "expert")),
    "conv": (8, 3, 5_120, 1_000, ("kt-given",)),
}
NAMES = {"kt-given": "KerasTuner", "expert": "expert's set-up"}
HUGE_SPACE = "data mnist\nmodel { dense[1..25] units=32:512:32 }\n"


def compare(task: str, source: Path, folder: Path, precision: str) -> None:
    trials, epochs, train, validation, peers = WORK[task]
    write_data(source, folder, train, validation)
    flags = ("--strategy", "random", "--trials", str(trials), "--epochs", str(epochs))
    ours = run_nasdsl(
        TASKS[task].write_spec(folder, f"{PLAIN_RECIPE} precision={precision}"), *flags
    )
    results = sorted(nasdsl.open_run(ours.folder).trials, key=lambda result: result.id)
    accuracy = fmean(result.score or 0 for result in results)
    print(f"{task}: {trials} trials of {epochs} epochs on {train:,} images")
    print(f"  {'nasdsl':16}{ours.seconds:6.1f} s  mean accuracy {accuracy:.4f}", flush=True)
    for tool in peers:
        candidates = [result.values for result in results]
        peer = run_peer(folder, tool=tool, task=task, epochs=epochs, candidates=candidates)
        assert len(peer.scores) == trials
        accuracy, ratio = (
            fmean(entry["score"] for entry in peer.scores),
            peer.seconds / ours.seconds,
        )
        line = f"{NAMES[tool]:16}{peer.seconds:6.1f} s  mean accuracy {accuracy:.4f}  {ratio:.2f}x"
        print(f"  {line}", flush=True)


def startup(folder: Path) -> None:
    huge = folder / "huge.nas"
    huge.write_text(HUGE_SPACE)
    run = nasdsl.search(
        SPECS / "digits.nas", trials=30, epochs=1, out=folder / "run", verbose=False
    )
    keras = _seconds([sys.executable, "-c", "import keras"])
    print(f"start-up, median of 5\n  {'import keras':32}{keras:5.2f} s")
    commands = {
        "check fashion_cnn.nas": ("check", SPECS / "fashion_cnn.nas"),
        "check, 10^30 candidates": ("check", huge),
        "check mobile.nas (sampled)": ("check", SPECS / "mobile.nas"),
        "codegen fashion_cnn.nas": ("codegen", SPECS / "fashion_cnn.nas"),
        "codegen, 10^30 candidates": ("codegen", huge, "--set", "dense.count=25"),
        "results, 30 trials": ("results", run.path),
    }
    for name, arguments in commands.items():
        seconds = _seconds([*NASDSL, *map(str, arguments)])
        print(f"  {name:32}{seconds:5.2f} s  {keras / seconds:.1f}x", flush=True)


def _seconds(command: list[str]) -> float:
    def once() -> float:
        start = time.perf_counter()
        subprocess.run(command, check=True, capture_output=True)
        return time.perf_counter() - start

    return median(once() for _ in range(5))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("parts", nargs="*", default=[*WORK, "startup"])
    parser.add_argument("--data", type=Path, default=FASHION, help="Fashion-MNIST's IDX files")
    parser.add_argument("--precision", default="auto", help="nasdsl's; the peers' is float32")
    options = parser.parse_args()
    for part in options.parts:
        with tempfile.TemporaryDirectory() as name:
            if part == "startup":
                startup(Path(name))
            else:
                compare(part, options.data, Path(name), options.precision)


if __name__ == "__main__":
    main()
