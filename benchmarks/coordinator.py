"""How busy the real scheduler keeps many workers whose training is only simulated.

python -m benchmarks.coordinator [--workers 64] [--epoch 10] [--time 150] [STRATEGY ...]
"""

import argparse
import tempfile
from pathlib import Path

import nasdsl
from harness.simulated_workers import SimulatedWorkers
from nasdsl.report.progress import watching
from nasdsl.searching.driver import Request, search

SPEC = """
data digits
model {{ dense[1..3] units=32:512:32 dropout=0:0.5:0.1 }}
train lr=1e-4:1e-1:log epochs=9
search strategy={strategy} time={seconds}s
"""


def busy_share(strategy: str, workers: int, epoch_seconds: float, seconds: float) -> float:
    """From the first job until new trials can no longer finish in the time left."""
    spec = nasdsl.parse(SPEC.format(strategy=strategy, seconds=seconds))
    executor = SimulatedWorkers(workers, epoch_seconds, checkpoint_bytes=2**21)
    with tempfile.TemporaryDirectory() as folder, watching(False) as watcher:
        request = Request(spec, out=Path(folder), executor=executor)
        search(request, watcher)
    first = min(start for start, _ in executor.spells)
    last = request.started + seconds - 9 * epoch_seconds
    busy = sum(max(0.0, min(end, last) - start) for start, end in executor.spells)
    return busy / (workers * (last - first))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("strategies", nargs="*", default=["auto", "hyperband", "random"])
    parser.add_argument("--workers", type=int, default=64)
    parser.add_argument("--epoch", type=float, default=10.0, help="seconds")
    parser.add_argument("--time", type=float, default=200.0, help="the search's budget, in seconds")
    options = parser.parse_args()
    for strategy in options.strategies:
        share = busy_share(strategy, options.workers, options.epoch, options.time)
        print(f"{strategy}: {options.workers} workers were {share:.1%} busy", flush=True)


if __name__ == "__main__":
    main()
