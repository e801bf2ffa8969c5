"""The shapes that a Loop or Scan gives its body and its outputs."""

import numpy as np
import onnxruntime
import pytest
from model_builder import f32, normal, parse

from onnx_light import InferenceSession


def agrees_with_onnxruntime(text, **feeds):
    model = parse(text, {"": 17}).SerializeToString()
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads, options.log_severity_level = 1, 3
    expected = onnxruntime.InferenceSession(model, options).run(None, feeds)
    for optimize in (True, False):
        for got, want in zip(
            InferenceSession(model, optimize=optimize).run(None, feeds), expected, strict=True
        ):
            np.testing.assert_array_equal(got, want, strict=True)


@pytest.mark.parametrize("trips", [0, 3])
@pytest.mark.parametrize("counter", ["", "[1]"])
@pytest.mark.parametrize("condition", ["", "[1]"])
def test_the_counter_and_the_condition_have_their_declared_rank(trips, counter, condition):
    text = f"""g (int64[1] n, float[4, 2] x) => (float[] rows, int64[] counts, bool[] flags) {{
        rows, counts, flags = Loop(n, "") <body = b (int64{counter} i, bool{condition} c)
                => (bool[] d, float[] row, int64[] count, bool[] flag) {{
            d = Identity(c)
            row = Gather(x, i)
            count = Identity(i)
            flag = Not(c)
        }}>
    }}"""
    agrees_with_onnxruntime(text, n=np.array([trips]), x=normal(4, 2))


@pytest.mark.parametrize(("carried", "scanned"), [("2, 3", ""), ("k, 3", ""), ("", ""), ("", "3, k")])
@pytest.mark.parametrize(("trips", "go"), [(0, True), (5, False), (-1, True), (2, True)])
def test_a_loop_without_trips_has_the_shapes_that_its_body_implies(carried, scanned, trips, go):
    text = f"""g (int64 n, bool go, float[2, 3] x) => (float[] y, float[] all, int64[] shape) {{
        y, all = Loop(n, go, x) <body = b (int64 i, bool c, float[{carried}] v)
                => (bool d, float[] w, float[{scanned}] t) {{
            d = Identity(c)
            w = Neg(v)
            t = Transpose(w)
        }}>
        shape = Shape(all)
    }}"""
    agrees_with_onnxruntime(text, n=np.array(trips), go=np.array(go), x=normal(2, 3))


def test_a_carried_value_may_outgrow_the_shape_that_is_guessed_from_it():
    text = """g (int64 n, float[1] x) => (sizes) {
        y, sizes = Loop(n, "", x) <body = b (int64 i, bool c, float[1] v) => (c, w, size) {
            w = Concat <axis = 0> (v, x)
            size = Shape(w)
        }>
    }"""
    session = InferenceSession(parse(text, {"": 17}))
    assert session.run(None, {"n": 3, "x": f32(1)})[0].tolist() == [[2], [3], [4]]
    assert session.run(None, {"n": 0, "x": f32(1)})[0].shape == (0, 1)


@pytest.mark.parametrize("item", ["float[3] item", "float[] item"])
def test_a_scan_of_nothing_keeps_its_other_axes(item):
    text = f"""g (float[n, 3] x) => (y) {{
        y = Scan(x) <num_scan_inputs = 1, scan_output_axes = [1],
                     body = b ({item}) => (r) {{ r = Neg(item) }}>
    }}"""
    session = InferenceSession(parse(text, {"": 17}))
    for length in (0, 2):
        x = normal(length, 3)
        np.testing.assert_array_equal(session.run(None, {"x": x})[0], -x.T, strict=True)


def test_a_batched_scan_of_nothing_keeps_its_other_axes():
    text = """g (float[2, n, 3] x) => (y) {
        y = Scan("", x) <num_scan_inputs = 1, body = b (float[3] item) => (r) { r = Neg(item) }>
    }"""
    (y,) = InferenceSession(parse(text, {"": 8})).run(None, {"x": normal(2, 0, 3)})
    assert y.shape == (2, 0, 3)
