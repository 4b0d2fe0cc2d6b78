"""Searches on JAX beside KerasTuner on JAX, with an empty compilation cache for each search.

python -m benchmarks.jax_backend [dense] [conv] [starter]    on a GPU
python -m benchmarks.jax_backend small                       on a CPU
"""

import argparse
import os
import shutil
import subprocess
import tempfile
from collections.abc import Sequence
from pathlib import Path

import nasdsl
from benchmarks.live.processes import NASDSL, run_nasdsl, run_peer
from benchmarks.live.tasks import FASHION, PLAIN_RECIPE, SPECS, TASKS, write_data
from nasdsl.results.result import Result

DENSE_TRIAL_COUNT = 200
STARTER_SECONDS = 60
SMALL_TRIAL_COUNT, SMALL_EPOCHS, SMALL_EXAMPLE_COUNT = 24, 5, 5_000


def run_search(spec: Path, *flags: str) -> tuple[float, nasdsl.Run]:
    """Returns the wall time of the whole process, and its run."""
    os.environ["NASDSL_CACHE"] = tempfile.mkdtemp(dir=spec.parent)
    timing = run_nasdsl(spec, *flags)
    return timing.seconds, nasdsl.open_run(timing.folder)


def copy_spec(name: str, directory: Path) -> Path:
    return Path(shutil.copy(SPECS / name, directory))


def list_trials(run: nasdsl.Run) -> list[Result]:
    return sorted(run.trials, key=lambda trial: trial.id)


def measure_test_accuracy(run: nasdsl.Run) -> float:
    return run.export()["best"].scores["test_accuracy"]


def estimate_keras_tuner_seconds(
    directory: Path, task: str, epochs: int, sample: Sequence[Result], training_count: int
) -> float:
    """Train `sample`, and extrapolate from its mean time after the first to `training_count`."""
    candidates = [trial.values for trial in sample]
    timing = run_peer(directory, tool="kt-given", task=task, epochs=epochs, candidates=candidates)
    first, *_, last = (entry["at"] for entry in timing.scores)
    trial_seconds = (last - first) / (len(sample) - 1)
    print(f"  KerasTuner: {trial_seconds:.1f} s a training, from {len(sample)} trainings")
    return timing.seconds + trial_seconds * (training_count - len(sample))


def compare_dense(source: Path, directory: Path, peer_count: int) -> None:
    print(f"dense: {DENSE_TRIAL_COUNT} trials of mlp_dropout.nas")
    flags = ("--data", str(source), "--trials", str(DENSE_TRIAL_COUNT))
    seconds, run = run_search(copy_spec("mlp_dropout.nas", directory), *flags)
    print(f"  nasdsl: {seconds:.1f} s, validation {run.best.score:.4f}")
    if peer_count:
        write_data(source, directory, 50_000, 10_000)
        sample = list_trials(run)[:peer_count]
        peer = estimate_keras_tuner_seconds(directory, "dense", 10, sample, DENSE_TRIAL_COUNT)
        print(f"  {peer / seconds:.1f}x")


def compare_conv(source: Path, directory: Path, peer_count: int) -> None:
    print("conv: fashion_cnn.nas, 20 trials of 2 repeats")
    seconds, run = run_search(copy_spec("fashion_cnn.nas", directory), "--data", str(source))
    print(f"  nasdsl: {seconds:.1f} s, validation {run.best.score:.4f}")
    if peer_count:
        write_data(source, directory, run.setup.training_size, run.setup.validation_size)
        sample, training_count = list_trials(run)[:peer_count], 2 * len(run.trials)
        peer = estimate_keras_tuner_seconds(directory, "conv", 3, sample, training_count)
        print(f"  {peer / seconds:.1f}x")


def compare_starter(source: Path, directory: Path, peer_count: int) -> None:
    print(f"starter: the spec from `init`, for {STARTER_SECONDS} s")
    spec = directory / "starter.nas"
    subprocess.run([*NASDSL, "init", source, "-o", spec], check=True, capture_output=True)
    seconds, run = run_search(spec, "--time", f"{STARTER_SECONDS}s")
    print(f"  nasdsl: {seconds:.1f} s, test {measure_test_accuracy(run):.4f}")
    if peer_count:
        write_data(source, directory, 54_000, 6_000)
        timing = run_peer(directory, tool="plain", task="starter", epochs=None)
        print(f"  one plain training: {timing.seconds:.1f} s, test {timing.scores[0]['test']:.4f}")


def compare_small(source: Path, directory: Path, peer_count: int) -> None:
    """KerasTuner trains every candidate here, whatever `peer_count` is."""
    print(f"small: {SMALL_TRIAL_COUNT} trials of mlp_dropout.nas on {SMALL_EXAMPLE_COUNT} images")
    write_data(source, directory, SMALL_EXAMPLE_COUNT, SMALL_EXAMPLE_COUNT // 5)
    flags = f"--strategy random --trials {SMALL_TRIAL_COUNT} --epochs {SMALL_EPOCHS}".split()
    seconds, run = run_search(TASKS["dense"].write_spec(directory, PLAIN_RECIPE), *flags)
    print(f"  nasdsl: {seconds:.1f} s")
    if peer_count:
        trials = list_trials(run)
        peer = estimate_keras_tuner_seconds(directory, "dense", SMALL_EPOCHS, trials, len(trials))
        print(f"  KerasTuner: {peer:.1f} s, {peer / seconds:.1f}x")


COMPARISONS = {
    "dense": compare_dense,
    "conv": compare_conv,
    "starter": compare_starter,
    "small": compare_small,
}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("parts", nargs="*", default=["dense", "conv", "starter"])
    parser.add_argument("--data", type=Path, default=FASHION, help="Fashion-MNIST's IDX files")
    parser.add_argument(
        "--peer-trainings", type=int, default=8, help="KerasTuner's sample size; 0 skips the peers"
    )
    options = parser.parse_args()
    os.environ["KERAS_BACKEND"] = "jax"
    for part in options.parts:
        with tempfile.TemporaryDirectory() as directory:
            COMPARISONS[part](options.data.resolve(), Path(directory), options.peer_trainings)


if __name__ == "__main__":
    main()
