import itertools

import numpy as np
import pytest
from graph_builder import CPU, Graph, assert_close

import onnx_light

MICROSOFT = "com.microsoft"


def packed(codes, bits):
    codes = codes.astype(np.uint8)
    if bits == 8:
        return codes
    codes = np.pad(codes, [(0, 0), (0, codes.shape[1] % 2)])
    return codes[:, ::2] | codes[:, 1::2] << 4


class Matrix:
    """Random low-bit weights, and what multiplying by them should give."""

    def __init__(self, g, depth, columns, bits=4, block=32, zeros=None, level=0):
        self.g, self.depth, self.bits, self.block, self.kind = g, depth, bits, block, zeros
        self.attributes = {
            "K": depth,
            "N": columns,
            "bits": bits,
            "block_size": block,
            "accuracy_level": level,
        }
        blocks = -(-depth // block)
        self.codes = g.random.integers(0, 2**bits, (columns, blocks * block))
        self.scales = g.normal(columns, blocks, scale=2.0**-bits)
        self.zeros = g.random.integers(0, 2**bits, (columns, blocks))
        if zeros != "packed":
            self.zeros = self.zeros + g.normal(columns, blocks) if zeros else self.zeros * 0 + 2 ** (bits - 1)

    def node(self, x, bias=None, g_idx=None, **changes):
        zeros = {"packed": packed(self.zeros, self.bits), "float": np.float32(self.zeros)}.get(self.kind)
        stored = packed(self.codes, self.bits).reshape(*self.scales.shape, -1), self.scales, zeros
        return self.g("MatMulNBits", x, *stored, g_idx, bias, domain=MICROSOFT, **self.attributes | changes)

    def times(self, x):
        if self.attributes["accuracy_level"] == 4 and self.kind != "float":
            x = rounded(x, min(self.block, 32))
        weights = (self.codes - self.zeros.repeat(self.block, 1)) * self.scales.repeat(self.block, 1)
        return (x @ weights[:, : self.depth].T.astype(np.float64)).astype(np.float32)


def rounded(x, group):
    result = np.zeros(x.shape)
    for start in range(0, x.shape[-1], group):
        part = x[..., start : start + group]
        most = np.abs(part).max(-1, keepdims=True)
        result[..., start : start + group] = np.rint(part * (np.float32(127) / most)) * np.float64(most) / 127
    return result


@pytest.mark.parametrize("level", [0, 4])
@pytest.mark.parametrize("zeros", [None, "packed", "float"])
@pytest.mark.parametrize("bits", [4, 8])
def test_products_of_every_size(bits, zeros, level):
    sizes = [
        (1, 1, 16),
        (37, 19, 16),
        (96, 64, 32),
        (70, 65, 64),
        (300, 130, 128),
        (2101, 9, 32),
        (40, 7, 512),
    ]
    for depth, columns, block in sizes:
        g = Graph(seed=depth)
        matrix, bias = Matrix(g, depth, columns, bits, block, zeros, level), g.normal(columns)
        session = g.session(matrix.node(g.input((1, depth), ["rows", depth]), bias))
        assert [(step.op_type, step.library) for step in session.explain()] == [("MatMulNBits", CPU)]
        for rows in (0, 1, 2, 3, 4, 7, 12, 15, 141):
            x = g.normal(rows, depth)
            assert_close(session.run(None, {"x0": x})[0], matrix.times(x) + bias, 1e-5)


@pytest.mark.parametrize("level", [0, 4])
@pytest.mark.parametrize("last_scale", [0.5, 2.0**-20, 0.5 + 2.0**-13, 1e5])
def test_scales_are_halved_only_if_all_are_float16(level, last_scale):
    g = Graph()
    matrix = Matrix(g, 96, 67, zeros="packed", level=level)
    matrix.scales = np.float32(np.float16(matrix.scales))
    matrix.scales[-1] = 0, 0, last_scale
    session = g.session(matrix.node(g.input((1, 96), ["rows", 96])))
    for rows in 1, 2, 5, 20:
        x = g.normal(rows, 96)
        got, wanted = session.run(None, {"x0": x})[0], matrix.times(x)
        assert_close(got[:, :-1], wanted[:, :-1], 1e-5)
        assert_close(got[:, -1] / last_scale, wanted[:, -1] / last_scale, 1e-5)


@pytest.mark.parametrize("level", range(4))
def test_only_level_four_rounds(level):
    g = Graph()
    g.check(Matrix(g, 64, 20, level=level).node(g.input((2, 3, 64))), steps=["MatMulNBits"], tolerance=2e-6)


@pytest.mark.parametrize(("bits", "block", "rows"), list(itertools.product([4, 8], [16, 32, 256], [1, 15])))
def test_integer_sums_are_exact_at_the_extremes(bits, block, rows):
    g = Graph()
    matrix = Matrix(g, 256, 40, bits, block, "packed", level=4)
    matrix.scales[:] = 1
    matrix.codes[0], matrix.zeros[0], matrix.codes[1], matrix.zeros[1] = 2**bits - 1, 0, 0, 2**bits - 1
    x = np.float32(g.random.integers(-127, 128, (rows, 256)))
    x[:, ::16], x[1::3], x[::3] = 127, -127, 127
    g.check(matrix.node(g.input(x)), steps=["MatMulNBits"], tolerance=0)


@pytest.mark.parametrize("level", [0, 4])
@pytest.mark.parametrize("flaw", [np.nan, np.inf, -np.inf])
def test_a_flaw_spoils_its_own_row_only(level, flaw):
    g = Graph()
    matrix, x = Matrix(g, 70, 20, level=level), g.normal(14, 70)
    expected = matrix.times(x)
    x[3, 69], x[5], x[6], expected[5:7] = flaw, 0, 1e-42, 0
    (y,) = g.session(matrix.node(g.input(x))).run(None, g.feeds)
    assert not np.isfinite(y[3]).any()
    assert_close(np.delete(y, 3, 0), np.delete(expected, 3, 0), 1e-5)


@pytest.mark.parametrize("rows", [1, 14])
@pytest.mark.parametrize("depth", [64, 2100])
def test_the_epilogue(rows, depth):
    g = Graph()
    y = Matrix(g, depth, 70).node(g.input((rows, depth)), g.normal(70))
    y = g("Add", g("Add", g("Mul", y, g.normal(70)), g.normal(70)), g("Neg", g.input((rows, 70))))
    g.check(g("Relu", y), steps=["Neg", "LowBitLinear"])


@pytest.mark.parametrize("rows", [1, 14])
def test_products_of_one_input_merge_with_their_own_activations(rows):
    g = Graph()
    x = g.input((rows, 96))
    gate, up, other = (Matrix(g, 96, n, zeros=z, level=4) for n, z in [(70, None), (33, "packed"), (5, None)])
    outputs = g("Relu", gate.node(x)), up.node(x, np.ones(33, np.float32)), g("Tanh", other.node(x))
    a = g.feeds[x]
    expected = np.maximum(gate.times(a), 0), up.times(a) + 1, np.tanh(other.times(a))
    g.check(*outputs, steps=["LowBitLinear"], expected=expected)


@pytest.mark.parametrize("unlike", [{"level": 0}, {"bits": 8}, {"block": 16}, {"zeros": "float"}])
def test_unlike_products_stay_apart(unlike):
    g = Graph()
    x = g.input((3, 64))
    matrices = Matrix(g, 64, 9, level=4), Matrix(g, 64, 9, **{"level": 4} | unlike)
    expected = [matrix.times(g.feeds[x]) for matrix in matrices]
    g.check(*(matrix.node(x) for matrix in matrices), steps=["LowBitLinear"] * 2, expected=expected)


@pytest.mark.parametrize("rows", [1, 14])
def test_the_input_may_be_its_own_residual(rows):
    g = Graph()
    x = g("Neg", g.input((rows, 160)))
    g.check(g("Add", Matrix(g, 160, 160).node(x), x), steps=["Neg", "LowBitLinear"])


def test_float16_products_are_computed_in_float():
    g = Graph()
    matrix = Matrix(g, 64, 20, zeros="packed")
    matrix.scales = np.float16(matrix.scales)
    y = matrix.node(g.input(np.float16(g.normal(3, 64))), np.float16(g.normal(20)))
    g.check(y, steps=["Cast", "MatMulNBits", "Cast"], tolerance=1e-3)


def test_reordered_groups_are_left_to_the_core():
    g = Graph()
    order = g.random.permutation(np.arange(96, dtype=np.int32) // 32)
    assert g.check(g("Relu", Matrix(g, 96, 9).node(g.input((3, 96)), g_idx=order))) == ["MatMulNBits", "Relu"]


@pytest.mark.parametrize(
    ("width", "changes", "message"),
    [
        (63, {}, "K = 64"),
        (64, {"N": 10}, "B must have"),
        (64, {"bits": 8}, "B must have"),
        (64, {"block_size": 24}, "power of two"),
        (64, {"accuracy_level": 5}, "accuracy_level"),
        (64, {"bias": np.ones(8, np.float32)}, "bias must have"),
    ],
)
def test_malformed_products(width, changes, message):
    g = Graph()
    y = g("Relu", Matrix(g, 64, 9).node(g.input((3, width), [3, "width"]), **changes))
    with pytest.raises(onnx_light.OnnxLightError, match=message):
        g.session(y).run(None, g.feeds)


@pytest.mark.parametrize("dtype", [np.float32, np.float16])
@pytest.mark.parametrize("zeros", [False, True])
@pytest.mark.parametrize("bits", [4, 8])
def test_gather_block_quantized(bits, zeros, dtype):
    many = np.arange(700) % 12 - 6
    for indices in (np.int64([[0, -1], [5, -6]]), np.int32(3), np.int64([]), many):
        g = Graph()
        matrix = Matrix(g, 70, 6, bits, zeros="packed")
        table = packed(matrix.codes[:, :70], bits), g.input(np.asarray(indices)), matrix.scales.astype(dtype)
        points = packed(matrix.zeros, bits) if zeros else None
        y = g("GatherBlockQuantized", *table, points, domain=MICROSOFT, bits=bits, block_size=32)
        g.check(y, steps=["GatherBlockQuantized"], tolerance=0)


@pytest.mark.parametrize("index", [6, -7, -(2**63)])
def test_gather_block_quantized_refuses_an_index_out_of_range(index):
    g = Graph()
    matrix = Matrix(g, 64, 6, 4)
    table = packed(matrix.codes, 4), g.input(np.int64([0, index])), matrix.scales
    session = g.session(g("GatherBlockQuantized", *table, domain=MICROSOFT, bits=4, block_size=32))
    with pytest.raises(onnx_light.OnnxLightError, match=f"indices must be from -6 to 5, got {index}"):
        session.run(None, g.feeds)
