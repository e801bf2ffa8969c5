"""What `run` takes, and what it gives back."""

import pickle

import ml_dtypes
import numpy as np
import pytest
from text_models import assert_same, f32, model

from onnx_light import InferenceSession, OnnxLightError

X = np.arange(6, dtype=np.float32).reshape(2, 3)


def identity(declared):
    return InferenceSession(model(f"g ({declared} x) => ({declared} y) {{ y = Identity(x) }}"))


@pytest.fixture(scope="module")
def negate():
    return InferenceSession(model("g (float[n, 3] x) => (y) { y = Neg(x) }"))


class DLPack:
    def __dlpack__(self, **options):
        return X.__dlpack__(**options)

    def __dlpack_device__(self):
        return X.__dlpack_device__()


class FailingDLPack:
    def __dlpack__(self, **options):
        raise BufferError("not this way")

    def __array__(self, dtype=None, copy=None):
        return X


FORMS = {
    "strided": np.repeat(X, 2, axis=1)[:, ::2],
    "backward": X[::-1].copy()[::-1],
    "fortran": np.asfortranarray(X),
    "unaligned": np.frombuffer(b"\0" + X.tobytes(), np.float32, offset=1).reshape(2, 3),
    "byte-swapped": X.astype(X.dtype.newbyteorder()),
    "read-only": np.frombuffer(X.tobytes(), np.float32).reshape(2, 3),
    "unpickled": pickle.loads(pickle.dumps(X)),
    "subclass": np.ma.masked_array(X),
    "floats": X.tolist(),
    "integers": ((0, 1, 2), (3, 4, 5)),
    "rows": list(X),
    "dlpack": DLPack(),
    "array protocol": FailingDLPack(),
}


@pytest.mark.parametrize("form", FORMS)
def test_every_form_of_a_tensor(form, negate):
    assert_same(negate.run(None, {"x": FORMS[form]})[0], -X)


@pytest.mark.parametrize(
    ("feeds", "message"),
    [
        ({}, r"lack 'x' \(float32 of shape \[n, 3\]\)"),
        ({"X": X}, "no input 'X'. Did you mean 'x'"),
        ({"x": X, 7: X}, r"no input 7. Its inputs are \['x'\]"),
        ([X], "must map input names to values, and are a list"),
        ({"x": X.astype(np.float64)}, r"'x': expected float32 of shape \[n, 3\], got float64"),
        ({"x": X.view("V4")}, r"got \|V4"),
        ({"x": X[0]}, r"\[n, 3\], got shape \[3\]"),
        ({"x": X.T}, r"\[n, 3\], got shape \[3, 2\]"),
        ({"x": None}, "got NoneType"),
        ({"x": [[1, 2, 3], [4]]}, "uneven"),
        ({"x": [["1", "2", "3"]]}, "text"),
        ({"x": np.ma.masked_equal(X, 2)}, "masked"),
        ({"x": np.empty((0, 2**60), np.float32)}, "too large"),
    ],
)
def test_a_wrong_feed_says_what_was_expected(feeds, message, negate):
    with pytest.raises(OnnxLightError, match=message):
        negate.run(None, feeds)


@pytest.mark.parametrize(
    ("declared", "value"),
    [
        ("int64", 1.5),
        ("int64", float("nan")),
        ("int64", 2**63),
        ("int32", 2**31),
        ("uint8", -1),
        ("uint64", -1),
        ("bool", 2),
        ("float", 2**24 + 1),
        ("float", 1e39),
        ("float16", 1e5),
        ("double", 2**53 + 1),
    ],
)
def test_a_list_is_never_cast_with_loss(declared, value):
    with pytest.raises(OnnxLightError, match="which that type cannot hold"):
        identity(f"{declared}[2]").run(None, {"x": [1, value]})


@pytest.mark.parametrize(
    ("declared", "value", "dtype"),
    [
        ("uint64[2]", [1, 2**63 + 1], np.uint64),
        ("int64[2]", [1.0, 2**53 + 1], np.int64),
        ("int64[n]", [], np.int64),
        ("float[2]", [0.1, float("inf")], np.float32),
        ("bfloat16[1]", [1.5], ml_dtypes.bfloat16),
        ("float", 3, np.float32),
        ("bool", True, bool),
        ("string[2]", ["é\0", ""], object),
    ],
)
def test_python_values_take_the_declared_type(declared, value, dtype):
    assert_same(identity(declared).run(None, {"x": value})[0], np.array(value, dtype))


def test_strings_in_every_form():
    session = identity("string[1]")
    for value in (np.array(["é"]), np.array(["é".encode()]), np.array(["é"], "T"), ["é".encode()]):
        assert_same(session.run(None, {"x": value})[0], np.array(["é"], object))
    with pytest.raises(OnnxLightError, match="holds dict"):
        session.run(None, {"x": np.array([{}], object)})


def test_sequences_and_optionals():
    items = [f32(1), f32(2, 3)]
    (result,) = identity("seq(float[n])").run(None, {"x": items})
    assert [item.tolist() for item in result] == [[1], [2, 3]]
    assert result[0].flags.writeable and not np.shares_memory(result[0], items[0])
    with pytest.raises(OnnxLightError, match=r"expected seq\(tensor\(float\)\), got int64"):
        identity("seq(float[n])").run(None, {"x": [np.array([1])]})
    optional = identity("optional(float[1])")
    assert optional.run(None, {}) == optional.run(None, {"x": None}) == [None]
    assert_same(optional.run(None, {"x": f32(4)})[0], f32(4))


def test_a_map_takes_its_declared_types():
    session = identity("map(string, float)")
    (result,) = session.run(None, {"x": {"a": 1, "b": 0.5}})
    assert result == {"a": 1, "b": 0.5} and {type(value) for value in result.values()} == {np.float32}
    assert session.run(None, {"x": {}}) == [{}]
    for wrong, cause in [({1: 1.0}, "holds int"), ({"a": "1"}, "text"), ([1.0], "got list")]:
        with pytest.raises(OnnxLightError, match=rf"expected map\(string,tensor\(float\)\).*{cause}"):
            session.run(None, {"x": wrong})


@pytest.mark.parametrize("optimize", [True, False])
@pytest.mark.parametrize("size", [4, 40_000])
def test_results_belong_to_the_caller(size, optimize):
    graph = """g (float[n] x) => (x, w, a, b, c, d) {
        a = Identity(x)
        b = Relu(x)
        c = Identity(b)
        d = Identity(w)
    }"""
    x = np.full(size, -1, np.float32)
    session = InferenceSession(model(graph, w=x + 3), optimize=optimize)
    results = [*session.run(None, {"x": x}), *session.run(None, {"x": x})]
    for result, expected in zip(results, [-1, 2, -1, 0, 0, 2] * 2, strict=True):
        assert set(result) == {expected}
        result[:] = 99
    assert set(x) == {-1}
    assert [set(result) for result in session.run(["w", "d"], {"x": x})] == [{2}, {2}]


def test_an_input_that_is_declared_as_a_scalar_takes_any_shape():
    session = InferenceSession(model("g (float x) => (y, s) { y = Neg(x)\n s = Shape(x) }"))
    for x in np.float32(1), f32(1), np.ones((2, 3), np.float32), np.float32(2):
        y, shape = session.run(None, {"x": x})
        assert_same(y, -x)
        assert tuple(shape) == x.shape
    assert session.get_inputs()[0].shape == []
