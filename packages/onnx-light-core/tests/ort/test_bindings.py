"""OrtValue and IOBinding do what onnxruntime's do. Most tests run on both."""

import ctypes

import ml_dtypes
import numpy as np
import onnxruntime
import pytest
from small_models import classifier, model, normal
from text_models import assert_same

import onnx_light
from onnx_light import DType, InferenceSession, InputError, OrtValue

TWO_OUTPUTS = model("g (float[N, 3] x) => (float[N, 3] y, float[N, 3] z) { y = Abs(x) z = Neg(x) }")
X = normal(2, 3)


@pytest.fixture(params=[onnx_light, onnxruntime], ids=lambda module: module.__name__)
def ort(request):
    return request.param


@pytest.fixture
def session(ort):
    return ort.InferenceSession(TWO_OUTPUTS.SerializeToString())


def test_a_value_shares_its_arrays_memory(ort):
    array = X.copy()
    value = ort.OrtValue.ortvalue_from_numpy(array)
    assert (value.shape(), value.data_type(), value.element_type()) == ([2, 3], "tensor(float)", 1)
    assert (value.device_name(), value.tensor_size_in_bytes(), value.data_ptr()) == (
        "cpu",
        24,
        array.ctypes.data,
    )
    assert (value.is_tensor(), value.has_value(), value.is_tensor_sequence()) == (True, True, False)
    value.update_inplace(-X)
    for seen in array, value.numpy(), np.asarray(value), np.from_dlpack(value):
        assert_same(seen, -X)
    assert ort.OrtValue.from_dlpack(array).data_ptr() == array.ctypes.data
    assert_same(ort.OrtValue.from_dlpack(array.__dlpack__()).numpy(), -X)
    assert_same(ort.OrtValue.ortvalue_from_numpy(X.T).numpy(), X.T)
    for element_type in np.int64, 7:
        assert ort.OrtValue.ortvalue_from_shape_and_type([0, 2], element_type).data_type() == "tensor(int64)"


def test_runs_take_and_give_values(ort, session):
    feeds = {"x": ort.OrtValue.ortvalue_from_numpy(X)}
    assert_same(session.run(["z"], feeds)[0], -X)
    z, y = session.run_with_ort_values(["z", "y"], feeds)
    assert_same(y.numpy(), abs(X))
    assert_same(session.run_with_ort_values(None, {"x": z})[1].numpy(), X)


def test_bound_memory_is_read_and_written_in_each_run(ort, session):
    x, y, z = X.copy(), np.zeros_like(X), np.zeros_like(X)
    binding = session.io_binding()
    binding.bind_input("x", "cpu", 0, np.float32, x.shape, x.ctypes.data)
    binding.bind_output("z", "cpu", 0, 1, z.shape, z.ctypes.data)
    binding.bind_ortvalue_output("y", ort.OrtValue.ortvalue_from_numpy(y))
    for factor in 1, 2:
        x[:] = factor * X
        session.run_with_iobinding(binding)
        assert_same(np.stack([z, y]), np.stack([-x, abs(x)]))
        assert [value.data_ptr() for value in binding.get_outputs()] == [z.ctypes.data, y.ctypes.data]


def test_an_allocated_output_is_reused_until_it_is_bound_again(session):
    binding = session.io_binding()
    binding.bind_output("z")
    assert not binding.get_outputs()[0].has_value()

    def run(x):
        binding.bind_cpu_input("x", x)
        session.run_with_iobinding(binding)
        return binding.get_outputs()[0]

    first = run(X)
    run(2 * X)
    assert_same(first.numpy(), -2 * X)
    binding.bind_output("z")
    run(3 * X)
    assert_same(first.numpy(), -2 * X)
    assert_same(binding.copy_outputs_to_cpu()[0], -3 * X)


def test_the_native_objects_that_libraries_reach_for(ort, session):
    inner, value = session._sess, ort.OrtValue.ortvalue_from_numpy(X)._get_c_value()
    assert [entry.name for entry in inner.outputs_meta] == ["y", "z"]
    assert_same(inner.run(["z"], {"x": X}, None)[0], -X)
    assert_same(inner.run_with_ort_values({"x": value}, ["z"], None)[0].numpy(), -X)
    binding = session.io_binding()
    binding.bind_cpu_input("x", X)
    binding.bind_output("z")
    inner.run_with_iobinding(binding._iobinding, None)
    vector = binding.get_outputs_as_ortvaluevector()
    assert (len(vector), vector.element_type_at(0)) == (1, 1)
    feeds, fetches = type(vector)(), type(vector)()
    feeds.push_back(vector[0])
    device = ort.OrtDevice.make("cpu", 0)._get_c_device()
    inner.run_with_ortvaluevector(ort.RunOptions(), ["x"], feeds, ["z"], fetches, [device])
    assert_same(fetches[0].numpy(), X)


def test_mistakes_raise_runtime_error(ort, session):
    binding = session.io_binding()
    with pytest.raises(RuntimeError):
        binding.bind_cpu_input("absent", X)
    binding.bind_cpu_input("x", X)
    with pytest.raises(RuntimeError):
        session.run_with_iobinding(binding)
    for wrong in np.zeros(6, np.float32), np.zeros((2, 3)), np.zeros((1, 3), np.float32):
        binding.bind_ortvalue_output("y", ort.OrtValue.ortvalue_from_numpy(wrong))
        with pytest.raises(RuntimeError):
            session.run_with_iobinding(binding)
        assert not wrong.any()
    with pytest.raises(RuntimeError):
        ort.OrtValue.ortvalue_from_numpy(X.copy()).update_inplace(X[0])


def test_an_output_may_share_the_memory_of_an_input_and_change_its_shape():
    session, state = InferenceSession(TWO_OUTPUTS), OrtValue.ortvalue_from_numpy(X.copy())
    binding = session.io_binding()
    binding.bind_ortvalue_input("x", state)
    binding.bind_ortvalue_output("z", state)
    binding.bind_output("y")
    session.run_with_iobinding(binding)
    assert_same(np.stack(binding.copy_outputs_to_cpu()), np.stack([-X, abs(X)]))
    binding.bind_cpu_input("x", X[:1])
    binding.bind_output("z")
    session.run_with_iobinding(binding)
    assert_same(np.stack(binding.copy_outputs_to_cpu()), np.stack([-X[:1], abs(X[:1])]))


def test_strings_and_maps_pass_through():
    session, feeds = InferenceSession(classifier()), {"x": X[:, :2]}
    labels, scores = session.run_with_ort_values(None, {"x": OrtValue.ortvalue_from_numpy(feeds["x"])})
    assert (labels.data_type(), scores.data_type()) == ("tensor(string)", "seq(map(string,tensor(float)))")
    binding = session.io_binding()
    binding.bind_cpu_input("x", feeds["x"])
    binding.bind_output("label")
    binding.bind_output("scores")
    session.run_with_iobinding(binding)
    assert repr(binding.copy_outputs_to_cpu()) == repr(session.run(None, feeds))


def test_types_that_numpy_lacks():
    halves = X.astype(ml_dtypes.bfloat16)
    value = OrtValue.ortvalue_from_numpy_with_onnx_type(halves.view(np.uint16), DType.BFLOAT16)
    session = InferenceSession(model("g (bfloat16[2, 3] x) => (float[2, 3] y) { y = Cast<to=1>(x) }"))
    assert_same(session.run(None, {"x": value})[0], halves.astype(np.float32))
    capsule = value.to_dlpack()
    pointer = ctypes.PYFUNCTYPE(ctypes.c_void_p, ctypes.py_object, ctypes.c_char_p)
    address = pointer(("PyCapsule_GetPointer", ctypes.pythonapi))(capsule, b"dltensor")
    assert ctypes.string_at(address + 20, 2) == bytes([4, 16])  # These are kDLBfloat and its bits.
    nibbles = OrtValue.ortvalue_from_numpy_with_onnx_type(np.array([0x21, 0xF3, 0, 0], np.uint8), DType.INT4)
    assert (nibbles.numpy().tolist(), nibbles.tensor_size_in_bytes()) == ([1, 2, 3, -1], 2)


def test_a_subclass_may_wrap_run():
    class Wrapped(InferenceSession):
        def run(self, x):
            return super().run_with_ort_values(["z"], {"x": OrtValue.ortvalue_from_numpy(x)})[0].numpy()

    assert_same(Wrapped(TWO_OUTPUTS).run(X), -X)


READ_ONLY = OrtValue.ortvalue_from_numpy(np.frombuffer(bytes(24), np.float32).reshape(2, 3))


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda b: b.bind_input("x", "cuda", 0, np.float32, [2, 3], 64), "'cpu' only"),
        (lambda b: b.bind_input("x", "cpu", 0, np.float32, [2, 3], 0), "must be an address"),
        (lambda b: b.bind_input("x", "cpu", 0, object, [2, 3], 64), "type of numbers"),
        (lambda b: b.bind_output("y", "cpu", 0, np.float32, [-1, 3], 64), "whole numbers"),
        (lambda b: b.bind_output("y", buffer_ptr=64), "element_type and shape"),
        (lambda b: b.bind_ortvalue_output("y", READ_ONLY), "read-only"),
        (lambda b: b.bind_ortvalue_input("x", X), "must be given an OrtValue"),
        (lambda b: InferenceSession(TWO_OUTPUTS).run_with_iobinding(b), "this session's"),
        (
            lambda b: OrtValue.ortvalue_from_numpy(X.copy()).update_inplace(X.astype(np.int32)),
            "cannot be updated",
        ),
        (lambda b: OrtValue.ortvalue_from_numpy_with_onnx_type(X, DType.BFLOAT16), "cannot be read as"),
    ],
)
def test_what_would_misread_memory_is_refused(call, message):
    with pytest.raises(InputError, match=message):
        call(InferenceSession(TWO_OUTPUTS).io_binding())
