"""The hardware and the Keras backend on which a worker trains."""

from dataclasses import dataclass

BACKENDS = ("tensorflow", "jax", "torch")
"""In the order of preference on a CPU. Each is also the name of its package."""
COMPILED_BACKENDS = ("tensorflow", "jax")
"""Those with a trainer of their own, whose hyperparameters are arguments."""


@dataclass(frozen=True)
class DeviceProfile:
    """Prior costs of a type of device. They apply until a search has measured its own."""

    is_accelerator: bool
    layer_seconds: float
    """The fixed cost of one layer in one training step."""
    flops_per_second: float
    """Training throughput, counted in the FLOPs of the forward pass."""
    compile_seconds: float
    """The time to trace and compile a small network."""
    cost_exponents: tuple[float, float, float, float]
    """An epoch's time is a power law of FLOPs, parameter count, batch size and depth."""
    chunk_bytes: int
    """The most training data that is copied for one compiled call."""

    def estimate_step_seconds(self, layer_count: int, flops: float) -> float:
        """`flops` is the cost of the forward pass for the whole batch."""
        return self.layer_seconds * layer_count + flops / self.flops_per_second


CPU = DeviceProfile(False, 4e-5, 2e10, 0.7, (0.6, 0.0, -0.4, 0.2), 2**22)
"""One core."""
ACCELERATOR = DeviceProfile(True, 4e-5, 2e13, 3.0, (0.3, 0.0, -0.8, 0.6), 2**27)


@dataclass(frozen=True)
class Device:
    """What one worker trains on. Workers on the same accelerator have the same `gpu_id`."""

    backend: str
    memory_bytes: int
    """The bytes that the worker may allocate."""
    name: str = "CPU"
    gpu_id: str | None = None
    memory_fraction: float = 1.0
    """`memory_bytes` as a fraction of the GPU's total memory."""

    @property
    def profile(self) -> DeviceProfile:
        return CPU if self.gpu_id is None else ACCELERATOR
