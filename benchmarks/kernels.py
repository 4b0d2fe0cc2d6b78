"""Training speed on one core, beside PyTorch: python -m benchmarks.kernels [NAME ...]

The two take turns, and the quickest turn of each counts, so that a busy machine favours neither.
"""

import argparse
import tempfile
import time
from collections.abc import Callable
from dataclasses import replace
from pathlib import Path

import numpy as np
import torch
from torch import nn

import nasdsl
from nasdsl.data.split import Split
from nasdsl.executors.local import LocalExecutor
from nasdsl.ir.training import Objective
from nasdsl.space import Space
from nasdsl.training.job import Job

BATCH, EXAMPLES, TURNS, TURN_SECONDS = 128, 2**17, 4, 0.7
IMAGE, SEQUENCE = (28, 28, 1), (64, 32)


class Apply(nn.Module):
    def __init__(self, function: Callable, *layers: nn.Module) -> None:
        super().__init__()
        self.function, self.layers = function, nn.ModuleList(layers)

    def forward(self, x: torch.Tensor) -> torch.Tensor:
        return self.function(x, *self.layers)


def convnet(layout: str, *, norm: bool = True, depthwise: bool = False) -> tuple:
    """From widths, with a `p` for each pooling."""
    lines, layers, width = [], [], 1
    options = f"padding=same{' norm=batch' * norm}"
    for item in layout.split():
        if item == "p":
            lines.append("maxpool")
            layers.append(nn.MaxPool2d(2))
            continue
        convs = [(f"conv {item}", nn.Conv2d(width, int(item), 3, padding=1))]
        if depthwise and width > 1:
            convs = [
                ("depthwise", nn.Conv2d(width, width, 3, padding=1, groups=width)),
                (f"conv {item} kernel=1", nn.Conv2d(width, int(item), 1)),
            ]
        for line, conv in convs:
            lines.append(f"{line} {options}")
            layers += [conv, *[nn.BatchNorm2d(conv.out_channels)] * norm, nn.ReLU()]
        width = int(item)
    network = nn.Sequential(*layers).to(memory_format=torch.channels_last)
    return IMAGE, "; ".join(lines), Apply(lambda x, net: net(x.permute(0, 3, 1, 2)), network)


def recurrent(word: str, kind: type[nn.Module]) -> tuple:
    layer = kind(32, 64, batch_first=True)
    return SEQUENCE, f"{word} 64", Apply(lambda x, rnn: rnn(x)[0][:, -1], layer)


NETWORKS = {
    "narrow": lambda: convnet("16 p 32 p"),
    "narrow, no batch norm": lambda: convnet("16 p 32 p", norm=False),
    "wide": lambda: convnet("64 p 128 128 p"),
    "depthwise": lambda: convnet("32 p 64 64 p", depthwise=True),
    "lstm": lambda: recurrent("lstm", nn.LSTM),
    "gru": lambda: recurrent("gru", nn.GRU),
    "attention": lambda: (
        SEQUENCE,
        "attention heads=4; globalpool",
        Apply(
            lambda x, attend: attend(x, x, x, need_weights=False)[0].mean(1),
            nn.MultiheadAttention(32, 4, batch_first=True),
        ),
    ),
}


def torch_turns(network: nn.Module, shape: tuple[int, ...]) -> Callable[[], float]:
    x, y = torch.rand(BATCH, *shape), torch.randint(10, (BATCH,))
    model = nn.Sequential(network, nn.Flatten(), nn.LazyLinear(10))
    model(x)
    optimizer = torch.optim.Adam(model.parameters(), fused=True)

    def step() -> None:
        optimizer.zero_grad()
        nn.functional.cross_entropy(model(x), y).backward()
        optimizer.step()

    return lambda: BATCH * _calls_a_second(step)


def _calls_a_second(function: Callable[[], object]) -> float:
    start, calls = time.perf_counter(), 0
    while time.perf_counter() - start < TURN_SECONDS:
        function()
        calls += 1
    return calls / (time.perf_counter() - start)


def compare(name: str, executor: LocalExecutor, precision: str, matrix_rate: float) -> None:
    shape, model, network = NETWORKS[name]()
    spec = nasdsl.parse(
        f"data shape={'x'.join(map(str, shape))} classes=10\nmodel {{ {model} }}\n"
        f"train optimizer=adam average=false batch={BATCH} precision={precision}"
    )
    candidate = Space(spec, spec.data.signature).resolve({})
    rng, rows = np.random.default_rng(0), np.arange(EXAMPLES) % 1024
    x, y = rng.random((1024, *shape), np.float32), rng.integers(10, size=1024, dtype=np.int32)
    executor.share([Split(candidate.signature, x, y, rows, rows[:0], rows[:0])])
    goal = Objective.of("val_loss")
    job = Job(name, candidate.graph, candidate.training, 0, 0, goal, (), 9, TURN_SECONDS)
    their_turn, ours, theirs, progress = torch_turns(network, shape), [], [], 0.0
    for _ in range(TURNS + 1):
        executor.submit(executor.workers()[0], job)
        [(_, _, outcome)] = executor.wait(600)
        assert outcome.failure is None, outcome.failure
        seconds = outcome.seconds - outcome.setup_seconds
        ours.append(EXAMPLES * (outcome.progress - progress) / seconds)
        job, progress = replace(job, checkpoint=outcome.checkpoint), outcome.progress
        theirs.append(their_turn())
    share = 3 * candidate.flops * max(ours) / matrix_rate
    ratio = max(ours) / max(theirs)
    print(f"| {name} | {max(ours):,.0f} | {max(theirs):,.0f} | {ratio:.2f}x | {share:.0%} |")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("names", nargs="*", default=list(NETWORKS))
    parser.add_argument("--precision", default="float32", help="nasdsl's; PyTorch's is float32")
    options = parser.parse_args()
    torch.set_num_threads(1)
    matrix = torch.rand(1024, 1024).to_mkldnn()  # oneDNN is quicker than MKL on some processors.
    turns = (_calls_a_second(lambda: nn.functional.linear(matrix, matrix)) for _ in range(TURNS))
    rate = 2 * 1024**3 * max(turns)
    print(f"The core multiplies matrices at {rate / 1e9:.0f} GFLOPS.")
    print("| examples a second | nasdsl | PyTorch | ratio | of the matrix rate |")
    with tempfile.TemporaryDirectory() as scratch, LocalExecutor(1, 1, Path(scratch)) as executor:
        for name in options.names:
            compare(name, executor, options.precision, rate)


if __name__ == "__main__":
    main()
