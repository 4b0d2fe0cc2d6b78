"""Whether a Keras callback uses the model, and so expects the training of plain Keras."""

import dis
import inspect
import itertools
from types import CodeType

LOGGING_CALLBACKS = {
    *("Callback", "CSVLogger", "EarlyStopping", "History", "LambdaCallback", "MonitorCallback"),
    *("ProgbarLogger", "RemoteMonitor", "TensorBoard", "TerminateOnNaN"),
}
"""Keras's classes that read only the logs, and at most stop the training."""


def uses_model(callback: object) -> bool:
    if getattr(callback, "restore_best_weights", False):
        return True
    members = list(getattr(callback, "__dict__", {}).values())
    for kind in type(callback).__mro__[:-1]:
        if not kind.__module__.startswith("keras."):
            members += vars(kind).values()
        elif kind.__name__ not in LOGGING_CALLBACKS:
            return True
    return any(_reads_model(member.__code__) for member in members if inspect.isfunction(member))


def _reads_model(code: CodeType) -> bool:
    """Any use of `model` other than `model.stop_training`."""
    names = [instruction.argval for instruction in dis.get_instructions(code)]
    return any(
        name in ("model", "_model") and following != "stop_training"
        for name, following in itertools.pairwise([*names, None])
    ) or any(map(_reads_model, filter(inspect.iscode, code.co_consts)))
