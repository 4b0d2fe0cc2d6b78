"""`model.h`, and the manual's program that includes it."""

import re
import shutil
import subprocess
from pathlib import Path

import pytest

from nasdsl.data.preprocessor import Preprocessor
from nasdsl.emit.header import header
from nasdsl.ir.data import Signature
from nasdsl.ir.deploy import Conversion, Deploy, Port

MANUAL_PATH = Path(__file__).parents[2] / "docs/devices.md"
MOCK_RUNTIME = """
#include <stdint.h>
#include <stdio.h>
namespace tflite {
struct Tensor { union { int8_t int8[12]; int32_t i32[3]; float f[3]; } data; } tensor;
template <int> struct MicroMutableOpResolver { void AddGather() {} };
const void *GetModel(const void *data) { return data; }
struct MicroInterpreter {
  MicroInterpreter(const void *, MicroMutableOpResolver<1> &, uint8_t *, size_t) {}
  void AllocateTensors() {}
  Tensor *input(int) { return &tensor; }
  template <class T> T *typed_input_tensor(int) { return (T *)&tensor.data; }
  void Invoke() { for (int i = 0; i < 3; i++) printf("%g ", (double)tensor.data.FIELD[i]); }
};
}
"""


def render_header(input_port, operations):
    conversion = Conversion(
        deploy=Deploy.of("tflite_micro"),
        flash=2,
        ram=64,
        latency=0.001,
        scores={},
        ports={"input": input_port, "output": Port((1,), "float32")},
        operations=operations,
    )
    signature = Signature(shape=input_port.shape, task="regression", outputs=1)
    return header(b"ab", conversion, Preprocessor(signature=signature))


@pytest.mark.parametrize(
    ("operation", "expected_method"),
    [
        ("BATCH_MATMUL", "AddBatchMatMul"),
        ("CUMSUM", "AddCumSum"),
        ("DEPTHWISE_CONV_2D", "AddDepthwiseConv2D"),
        ("PADV2", "AddPadV2"),
        ("SELECT_V2", "AddSelectV2"),
        ("UNIDIRECTIONAL_SEQUENCE_LSTM", "AddUnidirectionalSequenceLSTM"),
    ],
)
def test_resolver_methods_match_tflite_micro(operation, expected_method):
    assert f"(resolver).{expected_method}();" in render_header(Port((3,), "float32"), (operation,))


@pytest.mark.skipif(not shutil.which("g++"), reason="needs g++")
@pytest.mark.parametrize(
    ("input_port", "union_field", "expected_values"),
    [
        (Port((3,), "int32"), "i32", [1, 7, 300]),
        (Port((3,), "float32"), "f", [1, 7, 300]),
        (Port((3,), "int8", 0.5, -3), "int8", [-1, 11, 127]),
    ],
)
def test_the_documented_program_writes_the_input_type(
    tmp_path, input_port, union_field, expected_values
):
    (tmp_path / "model.h").write_text(render_header(input_port, ("GATHER",)))
    (include_directory := tmp_path / "tensorflow/lite/micro").mkdir(parents=True)
    (include_directory / "micro_interpreter.h").write_text(MOCK_RUNTIME)
    (include_directory / "micro_mutable_op_resolver.h").touch()
    snippet = re.search(r"```cpp\n(.*?)```", MANUAL_PATH.read_text(), re.DOTALL)[1]
    includes, separator, statements = snippet.partition("alignas")
    main = f"int main() {{ int x[] = {{1, 7, 300}};\n{separator}{statements}}}"
    (tmp_path / "main.cc").write_text(includes + main)
    command = ["g++", "-Wall", "-Werror", f"-DFIELD={union_field}", "main.cc"]
    subprocess.run(command, cwd=tmp_path, check=True)
    output = subprocess.check_output([tmp_path / "a.out"], text=True)
    assert list(map(float, output.split())) == expected_values
