"""Each failure is caught by the name that onnxruntime has for it, and not by the names of others."""

import numpy as np
import onnxruntime
import pytest
from onnxruntime.capi import onnxruntime_pybind11_state as their_errors
from small_models import model, normal, perceptron

import onnx_light
from onnx_light import InputError, KernelError, ModelError
from onnx_light._base import errors

NAMES = ["Fail", "InvalidArgument", "InvalidGraph", "InvalidProtobuf", "NoSuchFile", "RuntimeException"]
OURS = {name: getattr(errors, name) for name in NAMES} | {"NotImplemented": errors.UnsupportedNode}
OF_A_STEP = "Fail InvalidArgument RuntimeException"


def opening(text):
    return lambda ort: ort.InferenceSession(model(text).SerializeToString())


def running(text, **feeds):
    return lambda ort: opening(text)(ort).run(None, feeds)


def terminated(ort):
    options = ort.RunOptions()
    options.terminate = True
    ort.InferenceSession(perceptron().SerializeToString()).run(None, {"x": normal(1, 16)}, options)


@pytest.mark.parametrize(
    ("action", "kind", "names"),
    [
        (lambda ort: ort.InferenceSession("absent.onnx"), ModelError, "NoSuchFile"),
        (lambda ort: ort.InferenceSession(b"garbage"), ModelError, "InvalidProtobuf"),
        (lambda ort: ort.InferenceSession(b"\xff" * 9), ModelError, "InvalidProtobuf"),
        (opening("g (float x) => (float y) { y = Sin<a=1>(x) }"), ModelError, "Fail InvalidGraph"),
        (opening("g (float x) => (float y) { y = Nope(x) }"), KernelError, "InvalidGraph"),
        (opening("g (float x) => (float y) { y = my.domain.Nope(x) }"), KernelError, "Fail"),
        (running("g (float[1] x) => (y) { y = Sin(x) }", x=np.zeros(1)), InputError, "InvalidArgument"),
        (
            running("g (float[2] x, int64[1] i) => (y) { y = Gather(x, i) }", x=normal(2), i=[9]),
            KernelError,
            OF_A_STEP,
        ),
        (
            running("g (float[A] a, float[B] b) => (y) { y = Add(a, b) }", a=normal(2), b=normal(3)),
            KernelError,
            OF_A_STEP,
        ),
        (terminated, onnx_light.OnnxLightError, "Fail"),
    ],
)
def test_the_names_that_catch_a_failure(action, kind, names):
    with pytest.raises(kind) as ours:
        action(onnx_light)
    assert [name for name, caught in OURS.items() if isinstance(ours.value, caught)] == names.split()
    with pytest.raises(tuple(getattr(their_errors, name) for name in names.split())):
        action(onnxruntime)


def test_a_node_that_every_kernel_declines_is_not_implemented():
    only_doubles = onnx_light.kernel("Mine", "my.domain", dtypes=["float64"])(lambda x: x)
    with pytest.raises(OURS["NotImplemented"], match="no kernel takes"):
        onnx_light.InferenceSession(
            model("g (float x) => (y) { y = my.domain.Mine(x) }"), kernels=[only_doubles]
        )
