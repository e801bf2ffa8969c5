"""Small models written in ONNX's text syntax, and ways to run them."""

import mmap
import subprocess
import sys
import textwrap
from pathlib import Path

import numpy as np
from model_builder import f32, parse

import onnx_light

HEADER = '<ir_version: 10, opset_import: ["" : 21, "local" : 1]>\n'

ENDLESS = """g (bool go, float[2] x) => (float[2] y) {
    y = Loop("", go, x) <body = b (int64 i, bool c, float[2] v) => (bool d, float[2] w) {
        d = Identity(c)
        w = Neg(v)
    }>
}"""


def model(graph, *functions, **initializers):
    return parse(graph, {"": 21, "local": 1}, initializers, functions)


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


LINKS = {
    "element-wise": "t{0} = Add(v{0}, bias)  v{1} = Tanh(t{0})",
    "layers": "t{0} = MatMul(v{0}, w)  v{1} = Softmax(t{0})",
    "merging": "t{0} = Transpose <perm = [1, 2, 0]> (v{0})  v{1} = Transpose <perm = [0, 2, 1]> (t{0})",
    "shapes": "t{0} = Shape(v{0})  v{1} = Reshape(v{0}, t{0})",
    "functions": "t{0} = local.F(v{0})  v{1} = Add(t{0}, v0)",
}


def chain(kind, nodes):
    links = "\n".join(LINKS[kind].format(i, i + 1) for i in range(nodes // 2))
    graph = f"g (float[n, 4, 4] v0) => (v{nodes // 2}) {{ {links} }}"
    return model(graph, "F (a) => (b) { b = Neg(a) }", bias=f32(1, 2, 3, 4), w=np.eye(4, dtype=np.float32))


def resident_bytes():
    return int(Path("/proc/self/statm").read_text().split()[1]) * mmap.PAGESIZE
