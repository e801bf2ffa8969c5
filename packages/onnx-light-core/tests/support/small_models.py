"""Models for the tests of sessions and commands."""

import numpy as np
import onnx
from model_builder import parse

from onnx_light._cli import main


def model(text, **weights):
    """From ONNX's text form. A node that it leaves unnamed is called after its operator and first output."""
    proto = parse(text, {"": 21, "ai.onnx.ml": 3, "my.domain": 1}, weights)
    for node in proto.graph.node:
        node.name = node.name or f"{node.op_type.lower()}_{node.output[0]}"
    return proto


def normal(*shape, seed=0):
    return np.random.default_rng(seed).standard_normal(shape).astype(np.float32)


def perceptron():
    return model(
        """g (float[N, 16] x) => (float[N, 4] y) {
            a = MatMul(x, w1)
            b = Add(a, b1)
            c = Tanh(b)
            d = MatMul(c, w2)
            y = Softmax(d)
        }""",
        w1=normal(16, 32, seed=1) / 4,
        b1=normal(32, seed=2),
        w2=normal(32, 4, seed=3) / 4,
    )


def classifier():
    return model("""g (float[N, 2] x) => (string[N] label, seq(map(string, float)) scores) {
        label, raw = ai.onnx.ml.LinearClassifier<
            coefficients = [1.0, 0.0, 0.0, 1.0], intercepts = [0.0, 0.0], classlabels_strings = ["a", "b"]>(x)
        scores = ai.onnx.ml.ZipMap<classlabels_strings = ["a", "b"]>(raw)
    }""")


def save(proto, folder, external=False):
    path = folder / "model.onnx"
    onnx.save(proto, path, save_as_external_data=external, location="weights.bin", size_threshold=64)
    return path


def command(capsys, *arguments):
    """Runs onnx-light in this process. Returns its exit status, output and errors."""
    try:
        status = main([str(argument) for argument in arguments])
    except SystemExit as stop:
        status = stop.code
    return status, *capsys.readouterr()


def failure(capsys, *arguments):
    """The one line that a failing command prints."""
    status, _, errors = command(capsys, *arguments)
    assert status == 1
    (line,) = errors.splitlines()
    assert line.startswith("onnx-light: error: ")
    return line
