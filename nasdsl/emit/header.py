"""A `.tflite` file -> a C header with all that a microcontroller's program needs to run it."""

import math
from itertools import batched

from nasdsl.data.preprocessor import Preprocessor
from nasdsl.emit.source import templates
from nasdsl.ir.deploy import Conversion

HEADER = "model.h"
BYTES_A_LINE = 16
IRREGULAR_RESOLVER_METHODS = {
    "BATCH_MATMUL": "AddBatchMatMul",
    "CUMSUM": "AddCumSum",
    "PADV2": "AddPadV2",
    "UNIDIRECTIONAL_SEQUENCE_LSTM": "AddUnidirectionalSequenceLSTM",
}
"""The methods of `MicroMutableOpResolver` that are not their operator's name in title case."""


def header(file: bytes, conversion: Conversion, preprocessor: Preprocessor) -> str:
    return (
        templates()
        .get_template("model.h.j2")
        .render(
            conversion=conversion,
            lines=[
                " ".join(f"0x{byte:02x}," for byte in line)
                for line in batched(file, BYTES_A_LINE, strict=False)
            ],
            methods=list(map(_get_resolver_method, conversion.operations)),
            sizes={name: math.prod(port.shape) for name, port in conversion.ports.items()},
            labels=[_literal(str(label)) for label in preprocessor.labels],
            preprocessor=preprocessor,
        )
    )


def _get_resolver_method(operation: str) -> str:
    """`AddConv2D` for `CONV_2D`."""
    return IRREGULAR_RESOLVER_METHODS.get(operation, f"Add{operation.title().replace('_', '')}")


def _literal(text: str) -> str:
    """Users' text stays text: all but letters, digits and a few marks are written as bytes."""
    spelled = (
        chr(byte) if bytes([byte]).isalnum() or byte in b" ._-" else f"\\{byte:03o}"
        for byte in text.encode(errors="replace")
    )
    return f'"{"".join(spelled)}"'
