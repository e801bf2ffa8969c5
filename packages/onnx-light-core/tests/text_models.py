"""Small models written in ONNX's text syntax, and ways to run them."""

import subprocess
import sys
import textwrap
from pathlib import Path

import numpy as np
import onnx.parser
from onnx import numpy_helper

import onnx_light

HEADER = '<ir_version: 10, opset_import: ["" : 21, "local" : 1]>\n'
FUNCTION = '<domain: "local", opset_import: ["" : 21, "local" : 1]>\n'

ENDLESS = """g (bool go, float[2] x) => (float[2] y) {
    y = Loop("", go, x) <body = b (int64 i, bool c, float[2] v) => (bool d, float[2] w) {
        d = Identity(c)
        w = Neg(v)
    }>
}"""


def model(graph, *functions, **initializers):
    made = onnx.parser.parse_model(HEADER + graph + "".join(f"\n{FUNCTION}{text}" for text in functions))
    made.graph.initializer.extend(
        numpy_helper.from_array(array, name) for name, array in initializers.items()
    )
    return made


def f32(*values):
    return np.array(values, np.float32)


def assert_same(got, expected):
    np.testing.assert_array_equal(got, np.asarray(expected), strict=True)


def check(source, feeds, *expected, outputs=None, **options):
    """With and without rewrites."""
    for optimize in (True, False):
        results = onnx_light.InferenceSession(source, optimize=optimize, **options).run(outputs, feeds)
        for got, want in zip(results, expected, strict=True):
            assert_same(got, want)


def two_layers():
    """Wide enough for its kernels to use threads, with native and Python steps and a free batch size."""
    random = np.random.default_rng(0)
    return model(
        """g (float[n, 96] x) => (float[n, 96] y, float[n, 96] z) {
            a = Gemm(x, w)
            b = Relu(a)
            c = MatMul(b, w)
            d = Add(c, x)
            y = Softmax(d)
            z = Asinh(d)
        }""",
        w=random.standard_normal((96, 96), np.float32) / 10,
    )


def batch(rows):
    return {"x": np.random.default_rng(rows).standard_normal((rows, 96), np.float32)}


def run_script(text):
    """In a new process that has this module's names. The time limit only turns a hang into a failure."""
    prelude = f"import sys; sys.path.insert(0, {str(Path(__file__).parent)!r})\nfrom text_models import *\n"
    command = [sys.executable, "-c", prelude + textwrap.dedent(text)]
    done = subprocess.run(command, capture_output=True, text=True, timeout=120)
    assert (done.returncode, done.stderr) == (0, "")
    return done.stdout
