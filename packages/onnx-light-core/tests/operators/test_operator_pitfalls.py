"""The kinds of model that runtimes get wrong. Expected values follow from the specification's formulas."""

import itertools
import math

import numpy as np
import onnx.parser
import pytest
from operator_helpers import SETTINGS, assert_same, f32, i64, integers, normal, open_session, run_graph

F, INF, NAN = np.float32, np.inf, np.nan
exact_erf = np.vectorize(math.erf, [np.float64])
pytestmark = pytest.mark.filterwarnings("ignore::RuntimeWarning")


@pytest.fixture(params=SETTINGS)
def settings(request):
    return SETTINGS[request.param]


@pytest.fixture
def check(settings):
    """Runs `body` and compares the outputs named by keyword. A float64 reference is rounded to `dtype`."""

    def check(body, feeds, constants=None, *, opset=20, rtol=1e-5, atol=1e-5, dtype=F, **expected):
        got = run_graph(
            body, " ".join(expected), feeds, settings, constants, opset, 3 if "ml." in body else None
        )
        for value, (name, want) in zip(got, expected.items(), strict=True):
            want = np.asarray(want)
            assert_same([value], [want.astype(dtype) if want.dtype == np.float64 else want], rtol, atol, name)

    return check


def softmax(x, axis=-1):
    e = np.exp(x.astype(np.float64) - x.max(axis, keepdims=True))
    return e / e.sum(axis, keepdims=True)


def standardized(x):
    x = x.astype(np.float64)
    return (x - x.mean(-1, keepdims=True)) / np.sqrt(x.var(-1, keepdims=True) + 1e-5)


def windows(x, kernel, pads, fill, strides=(1, 1), dilations=(1, 1)):
    """(N, C, rows, columns, *kernel), with `pads` as ((top, bottom), (left, right))."""
    padded = np.pad(x.astype(np.float64), [(0, 0), (0, 0), *pads], constant_values=fill)
    spans = [(k - 1) * d + 1 for k, d in zip(kernel, dilations, strict=True)]
    view = np.lib.stride_tricks.sliding_window_view(padded, spans, (2, 3))
    return view[:, :, :: strides[0], :: strides[1], :: dilations[0], :: dilations[1]]


def convolved(patches, w, groups=1):
    pairs = zip(np.split(patches, groups, 1), np.split(w, groups), strict=True)
    return np.concatenate([np.einsum("nchwij,mcij->nmhw", *pair) for pair in pairs], 1)


# Patterns that invite a fusion that would be wrong


def test_attention_zeroes_a_fully_masked_row(check):
    q, k, v = (normal(2, 3, 5, 8, seed=seed) for seed in range(3))
    mask = np.where(normal(1, 3, 5, 5) > 1, -INF, 0).astype(F)
    mask[0, 1, 3] = -INF
    body = """t = Transpose <perm = [0, 1, 3, 2]> (k)  s = MatMul (q, t)  c = Mul (s, scale)
        m = Add (c, mask)
        p = Softmax (m)  bad = IsNaN (p)  safe = Where (bad, zero, p)  y = MatMul (safe, v)"""
    y = np.nan_to_num(softmax(q @ k.swapaxes(2, 3) * 0.7 + mask)) @ v
    check(body, {"q": q, "k": k, "v": v, "mask": mask}, {"scale": F(0.7), "zero": F(0)}, y=y)


@pytest.mark.parametrize(("code", "narrow"), [(3, np.int8), (6, np.int32), (9, bool), (10, np.float16)])
def test_casting_down_and_back_loses_precision(check, code, narrow):
    x = normal(41) * 20
    body = f"n = Cast <to = {code}> (x)  y = Cast <to = 1> (n)  b = Cast <to = 9> (n)"
    check(body, {"x": x}, rtol=0, atol=0, y=x.astype(narrow).astype(F), b=x.astype(narrow) != 0)


@pytest.mark.parametrize("shape", [(6,), (6, 1), (6, 6), (6, 1, 1), (1, 6, 6, 6), (2, 1, 1, 1, 1)], ids=str)
def test_constant_after_conv_is_not_always_a_bias(check, shape):
    x, w, c = normal(1, 4, 6, 6), normal(6, 2, 3, 3), normal(*shape)
    body = "t = Conv <group = 2, pads = [1, 1, 1, 1]> (x, w)  y = Add (t, c)"
    check(body, {"x": x}, {"w": w, "c": c}, y=convolved(windows(x, (3, 3), [(1, 1)] * 2, 0), w, 2) + c)


GELU = "d = Div (x, root)  e = Erf (d)  a = Add (e, one)  m = Mul (x, a)  y = Mul (m, half)"


@pytest.mark.parametrize(("dtype", "tolerance"), [(F, 1e-5), (np.float16, 2e-3), (np.float64, 1e-14)])
def test_spelled_out_gelu_in_each_dtype_and_with_an_inner_output(check, dtype, tolerance):
    x = normal(3, 21).astype(dtype)
    constants = {"root": dtype(math.sqrt(2)), "one": dtype(1), "half": dtype(0.5)}
    e = exact_erf(x.astype(np.float64) / math.sqrt(2))
    for inner in ({}, {"e": e}):
        check(
            GELU, {"x": x}, constants, rtol=tolerance, atol=tolerance, dtype=dtype, y=x * (1 + e) / 2, **inner
        )


@pytest.mark.parametrize(
    ("scale", "bias"), [((8, 1), (1,)), ((8,), (8, 1)), ((2, 1, 8), ()), ((8,), (8,))], ids=str
)
def test_normalization_with_a_scale_that_broadcasts(check, scale, bias):
    x, r, g, b = normal(2, 8, 8), normal(2, 8, 8, seed=1), normal(*scale), np.asarray(normal(*bias, seed=1))
    spelled = """m = ReduceMean <axes = [-1]> (x)  c = Sub (x, m)  s = Pow (c, two)
        v = ReduceMean <axes = [-1]> (s)
        e = Add (v, epsilon)  d = Sqrt (e)  n = Div (c, d)  t = Mul (n, g)  y = Add (t, b)"""
    constants = {"g": g, "b": b}
    check(
        spelled, {"x": x}, {**constants, "two": F(2), "epsilon": F(1e-5)}, opset=17, y=standardized(x) * g + b
    )
    residual = "s = Add (x, r)  n = LayerNormalization (s, g, b)  y = Sub (n, s)"
    check(residual, {"x": x, "r": r}, constants, y=standardized(x + r) * g + b - (x + r))


@pytest.mark.parametrize(("peak", "summed", "keep"), [(1, 1, 1), (0, 1, 1), (-1, 1, 1), (1, 1, 0)])
def test_spelled_out_log_softmax_and_its_near_misses(check, peak, summed, keep):
    x = normal(4, 4)
    body = f"""m = ReduceMax <axes = [{peak}]> (x)  s = Sub (x, m)  e = Exp (s)
        t = ReduceSum <keepdims = {keep}> (e, axes)  l = Log (t)  y = Sub (s, l)"""
    shifted = x - x.max(peak, keepdims=True)
    y = shifted - np.log(np.exp(shifted).sum(summed, keepdims=bool(keep)))
    check(body, {"x": x}, {"axes": i64(summed)}, opset=13, y=y, e=np.exp(shifted))


def test_explicit_padding_counts_in_a_pool(check):
    x = -np.abs(normal(1, 3, 5, 6)) - 1
    body = """p = Pad (x, pads)  largest = MaxPool <kernel_shape = [3, 2]> (p)
        mean = AveragePool <kernel_shape = [3, 2], count_include_pad = 0> (p)"""
    boxes = windows(x, (3, 2), [(2, 0), (1, 1)], 0)
    pads = {"pads": i64(0, 0, 2, 1, 0, 0, 0, 1)}
    check(body, {"x": x}, pads, largest=boxes.max((4, 5)), mean=boxes.mean((4, 5)))


def test_initializer_that_is_an_input_can_be_replaced(settings):
    model = onnx.parser.parse_model("""<ir_version: 8, opset_import: ["" : 18]>
        g (float[1, 2] x, float[2, 2] w, float[2] b) => (float[1, 2] y)
        <float[2, 2] w = {1, 2, 3, 4}, float[2] b = {5, 6}>
        { p = MatMul (x, w)  n = Neg (b)  y = Add (p, n) }""")
    session = open_session(model, settings)
    for fed, y in [
        ({}, [-1, 0]),
        ({"w": f32([1, 0], [0, 1])}, [-4, -5]),
        ({"b": f32(1, 1)}, [3, 5]),
        ({}, [-1, 0]),
    ]:
        assert_same(session.run(None, {"x": f32([1, 1]), **fed}), [f32(y)])


def test_loop_with_constant_inputs_reads_outer_values(check):
    body = """a, b, seen = Loop (trips, go, first, second)
        <body = step (int64 i, bool c, float[2] p, float[2] q)
        => (bool again, float[2] new_p, float[2] new_q, int64 count) {
            early = Less (i, two)
            term = If (early) <then_branch = yes () => (float[2] t) { t = Identity (x) },
                               else_branch = no () => (float[2] u) { u = Mul (x, q) }>
            again = Identity (c)  new_p = Identity (q)  new_q = Add (p, term)  count = Identity (i)
        }>"""
    x, p, q = f32(2, -3), f32(1, 0), f32(0, 1)
    constants = {"trips": np.int64(5), "go": np.True_, "first": p, "second": q, "two": np.int64(2)}
    for i in range(5):
        p, q = q, p + (x if i < 2 else x * q)
    check(body, {"x": x}, constants, a=p, b=q, seen=i64(0, 1, 2, 3, 4))


# Windows


def test_grouped_conv_transpose(check):
    x, w, b = normal(2, 4, 3, 2), normal(4, 3, 2, 3), normal(6)
    y = np.zeros((2, 6, 6, 5)) + b[:, None, None]
    for c, i, j in np.ndindex(4, 3, 2):
        y[:, c // 2 * 3 : c // 2 * 3 + 3, 2 * i : 2 * i + 2, 2 * j : 2 * j + 3] += (
            x[:, c, i, j, None, None, None] * w[c]
        )
    check("y = ConvTranspose <group = 2, strides = [2, 2]> (x, w, b)", {"x": x}, {"w": w, "b": b}, y=y)


def test_ceil_mode_adds_no_window_that_starts_in_the_padding(check):
    x = normal(1, 3, 8, 8)
    window = "<kernel_shape = [2, 3], strides = [3, 2], pads = [1, 1, 1, 1], ceil_mode = 1>"
    boxes = windows(x, (2, 3), [(1, 0), (1, 2)], NAN, (3, 2))
    assert boxes.shape[2:4] == (3, 5)
    body = f"largest = MaxPool {window} (x)  mean = AveragePool {window} (x)"
    check(body, {"x": x}, opset=22, largest=np.nanmax(boxes, (4, 5)), mean=np.nanmean(boxes, (4, 5)))


@pytest.mark.parametrize(
    ("mode", "pads"), [("SAME_UPPER", [(1, 2), (3, 3)]), ("SAME_LOWER", [(2, 1), (3, 3)])]
)
def test_same_padding_follows_the_dilated_kernel(check, mode, pads):
    x, w = normal(1, 2, 6, 7), normal(3, 2, 2, 3)
    window = f'<kernel_shape = [2, 3], dilations = [3, 3], strides = [1, 2], auto_pad = "{mode}">'
    y = convolved(windows(x, (2, 3), pads, 0, (1, 2), (3, 3)), w)
    largest = windows(x, (2, 3), pads, -INF, (1, 2), (3, 3)).max((4, 5))
    check(
        f"y = Conv {window} (x, w)  largest = MaxPool {window} (x)", {"x": x}, {"w": w}, y=y, largest=largest
    )


@pytest.mark.parametrize("shape", [(1, 2, 9, 3), (1, 2, 1, 11), (1, 5, 7, 6)], ids=str)
@pytest.mark.parametrize("rule", ["half_pixel", "pytorch_half_pixel", "align_corners", "asymmetric"])
def test_linear_resize(check, rule, shape):
    x = y = normal(1, 2, 4, 6)
    for axis, (old, new) in enumerate(zip(x.shape, shape, strict=True)):
        i = np.arange(new)
        centred = (i + 0.5) * old / new - 0.5
        sources = {
            "half_pixel": centred,
            "pytorch_half_pixel": centred * (new > 1),
            "align_corners": i * (old - 1) / max(new - 1, 1),
            "asymmetric": i * old / new,
        }[rule]
        y = np.apply_along_axis(lambda row, at=sources: np.interp(at, np.arange(len(row)), row), axis, y)
    body = f'y = Resize <mode = "linear", coordinate_transformation_mode = "{rule}"> (x, , , size)'
    check(body, {"x": x}, {"size": i64(*shape)}, y=y)


# Empty axes and bounds


def test_empty_inner_dimension_and_zero_beta(check):
    feeds = {"a": normal(4, 0), "b": normal(0, 3), "x": normal(4, 2)}
    constants = {"c": normal(3), "w": normal(2, 3), "nan": f32(NAN, INF, 1)}
    body = "zeros = MatMul (a, b)  bias = Gemm <beta = -2.0> (a, b, c)  y = Gemm <beta = 0.0> (x, w, nan)"
    zeros = np.zeros((4, 3))
    check(body, feeds, constants, zeros=zeros, bias=zeros - 2 * constants["c"], y=feeds["x"] @ constants["w"])


IDENTITIES = {
    "Sum": 0,
    "Mean": 0,
    "L1": 0,
    "L2": 0,
    "SumSquare": 0,
    "Prod": 1,
    "Max": -INF,
    "Min": INF,
    "LogSum": -INF,
    "LogSumExp": -INF,
}


@pytest.mark.parametrize("name", IDENTITIES)
def test_reducing_an_empty_axis_gives_the_identity(check, name):
    body = f"y = Reduce{name} <keepdims = 0> (x, axes)"
    check(body, {"x": normal(3, 0, 2)}, {"axes": i64(1)}, y=np.full((3, 2), IDENTITIES[name], F))


def test_reducing_no_axes_still_applies_the_rest(check):
    x = normal(3, 5)
    expected = {
        "Sum": x,
        "Mean": x,
        "L1": abs(x),
        "L2": abs(x),
        "SumSquare": x * x,
        "LogSum": np.log(x),
        "LogSumExp": x,
    }
    check(
        " ".join(f"{name} = Reduce{name} <noop_with_empty_axes = 1> (x)" for name in expected),
        {"x": x},
        **expected,
    )


@pytest.mark.parametrize(
    ("start", "end", "step", "chosen"),
    [
        (-1, -(2**63), -1, [4, 3, 2, 1, 0]),
        (2**63 - 1, -50, -2, [4, 2, 0]),
        (3, 0, -1, [3, 2, 1]),
        (3, -1, -1, []),
        (-50, -50, -1, [0]),
        (4, -50, -(2**63), [4]),
    ],
)
def test_backward_slices(check, start, end, step, chosen):
    x, bounds = normal(3, 5), {"a": i64(start), "b": i64(end), "axes": i64(1), "step": i64(step)}
    check("y = Slice (x, a, b, axes, step)", {"x": x}, bounds, y=x[:, chosen])


# Integers


def test_int64_is_exact(check):
    a = i64(*[2**53 + 1, -(2**60) - 3, 2**32, 2**31, 2**61 + 7] * 3)
    b = a + i64(*[-1, 1, -1, 2**32, 0] * 3)
    p, q = a.astype(object), b.astype(object)
    body = """plus = Add (a, b)  minus = Sub (a, b)  times = Mul (a, three)  over = Div (a, three)
        rest = Mod (a, three)
        less = Less (a, b)  same = Equal (a, b)  high = Max (a, b)  total = ReduceSum (a)  low = ReduceMin (b)
        mean = ReduceMean (a)"""
    expected = {
        "plus": p + q,
        "minus": p - q,
        "times": p * 3,
        "over": abs(p) // 3 * np.sign(p),
        "rest": p % 3,
        "high": list(map(max, p, q)),
        "total": [sum(p)],
        "low": [min(q)],
        "mean": [sum(p) // 15],
    }
    expected = {name: i64(*values) for name, values in expected.items()}
    check(body, {"a": a, "b": b}, {"three": np.int64(3)}, less=p < q, same=p == q, **expected)


def test_pow_keeps_signs_and_exact_integers(check):
    feeds = {
        "a": i64(3, -7, -1, 0, 2),
        "e": i64(39, 21, -3, 0, -1),
        "x": f32(-2, -2, -8, 0),
        "p": f32(3, -2, 0.5, 0),
    }
    check(
        "whole = Pow (a, e)  real = Pow (x, p)",
        feeds,
        whole=i64(3**39, -(7**21), -1, 1, 0),
        real=f32(-8, 0.25, NAN, 1),
    )


@pytest.mark.parametrize("zero", [np.int8(-3), np.uint8(5), np.int16(1)], ids=repr)
def test_quantization_rounds_ties_to_even_and_saturates(check, zero):
    x = f32(*np.arange(-20, 20) + 0.5, 3e9, -3e9, 1e30, INF, -INF) / 2
    limits = np.iinfo(zero.dtype)
    y = np.clip(np.rint(x.astype(np.float64) * 2) + zero, limits.min, limits.max).astype(zero.dtype)
    check("y = QuantizeLinear (x, scale, zero)", {"x": x}, {"scale": F(0.5), "zero": zero}, opset=21, y=y)


def test_eight_bit_products_do_not_saturate(check):
    a, b = integers(250, 256, 5, 70, dtype=np.uint8), np.tile(np.int8([127, -128, 126]), (70, 6))
    check("y = MatMulInteger (a, b)", {"a": a}, {"b": b}, y=a.astype(np.int32) @ b.astype(np.int32))


def test_ties_go_to_the_specified_index(check):
    x = np.zeros((2, 75), F)
    x[0, [5, 18, 74]] = x[1, [17, 32, 33]] = 4
    body = """first = ArgMax <axis = 1, keepdims = 0> (x)  n = Neg (x)  values, top = TopK (x, k)
        last = ArgMin <axis = 1, keepdims = 0, select_last_index = 1> (n)"""
    check(
        body,
        {"x": x},
        {"k": i64(4)},
        first=i64(5, 17),
        last=i64(74, 33),
        top=i64([5, 18, 74, 0], [17, 32, 33, 0]),
    )


# Accuracy and special values


@pytest.mark.parametrize(
    ("shape", "axis"), [((2_500_000,), 0), ((800_000, 3), 0), ((2, 600_000, 2), 1)], ids=str
)
def test_long_sums_do_not_drift(check, shape, axis):
    each = np.full(shape[:axis] + shape[axis + 1 :], float(F(0.3)))
    body = "total = ReduceSum <keepdims = 0> (x, axes)  mean = ReduceMean <keepdims = 0> (x, axes)"
    check(
        body,
        {"x": np.full(shape, 0.3, F)},
        {"axes": i64(axis)},
        rtol=1e-4,
        total=each * shape[axis],
        mean=each,
    )


def test_layer_normalization_with_a_large_mean(check):
    x = np.stack([normal(96) + 3000, np.full(96, 4096, F), normal(96) - 1000])
    constants = {"g": np.ones(96, F)}
    check("y = LayerNormalization (x, g)", {"x": x}, constants, rtol=1e-3, atol=2e-3, y=standardized(x))


FUNCTIONS = {
    "Exp": np.exp,
    "Log": np.log,
    "Sqrt": np.sqrt,
    "Tanh": np.tanh,
    "Erf": exact_erf,
    "Sigmoid": lambda x: 1 / (1 + np.exp(-x)),
    "Relu": lambda x: np.maximum(x, 0),
}


@pytest.mark.parametrize("length", [1, 7, 19, 77])
def test_special_values_in_every_lane(check, length):
    x = np.resize(f32(NAN, INF, -INF, 95, -120, 0, 3e38, -3e38, 0.5), length)
    expected = {name: function(x.astype(np.float64)) for name, function in FUNCTIONS.items()}
    check(" ".join(f"{name} = {name} (x)" for name in FUNCTIONS), {"x": x}, atol=1e-6, **expected)


def test_nan_propagates_wherever_it_stands(check):
    x = np.where(np.eye(37, dtype=bool), NAN, normal(37, 37))
    body = """high = ReduceMax (x, axes)  low = ReduceMin (x, axes)  a = Max (x, zero)  b = Min (zero, x)"""
    column = np.full((37, 1), NAN)
    check(
        body,
        {"x": x},
        {"axes": i64(1), "zero": F(0)},
        high=column,
        low=column,
        a=np.maximum(x, 0),
        b=np.minimum(x, 0),
    )


@pytest.mark.parametrize(
    ("name", "function"),
    [("Abs", np.abs), ("Neg", np.negative), ("Ceil", np.ceil), ("Floor", np.floor), ("Round", np.rint)],
)
def test_sign_of_zero(check, name, function):
    x = np.resize(f32(0.0, -0.0, 0.25, -0.25, -0.5), 43)
    check(f"t = {name} (x)  y = Reciprocal (t)", {"x": x}, y=1 / function(x))


def test_softmax_of_extreme_rows(check):
    x = normal(5, 19) + f32([2e4], [-3e4], [0], [0], [0])
    x[2, ::2], x[3], x[4, 0] = -INF, -INF, 500
    shifted = x.astype(np.float64) - x.max(1, keepdims=True)
    logs = shifted - np.log(np.exp(shifted).sum(1, keepdims=True))
    assert np.isnan(logs[3]).all()
    check("y = Softmax (x)  logs = LogSoftmax (x)", {"x": x}, y=softmax(x), logs=logs)


@pytest.mark.parametrize(("attribute", "axes"), [("", (1, 2)), ("<axis = 0>", (0, 1, 2)), ("<axis = -1>", 2)])
def test_softmax_flattens_before_opset_13(check, attribute, axes):
    x, body = normal(2, 3, 5), f"y = Softmax {attribute} (x)  logs = LogSoftmax {attribute} (x)"
    check(body, {"x": x}, opset=12, y=softmax(x, axes), logs=np.log(softmax(x, axes)))


def test_softplus_in_both_tails(check):
    x = f32(*np.linspace(-80, 120, 51), 1e30)
    check("y = Softplus (x)", {"x": x}, rtol=1e-4, atol=0, y=np.logaddexp(x.astype(np.float64), 0))


RULES = {
    "LEQ": np.less_equal,
    "LT": np.less,
    "GTE": np.greater_equal,
    "GT": np.greater,
    "EQ": np.equal,
    "NEQ": np.not_equal,
}


@pytest.mark.parametrize(("rule", "missing"), list(itertools.product(RULES, (0, 1))))
def test_tree_splits_at_the_threshold_and_on_nan(check, rule, missing):
    threshold = F(0.3)
    x = f32(threshold, np.nextafter(threshold, F(1)), np.nextafter(threshold, F(0)), INF, -INF, NAN)[:, None]
    body = f"""y = ai.onnx.ml.TreeEnsembleRegressor <n_targets = 1, nodes_treeids = [0, 0, 0],
        nodes_nodeids = [0, 1, 2],
        nodes_featureids = [0, 0, 0], nodes_modes = ["BRANCH_{rule}", "LEAF", "LEAF"],
        nodes_values = [0.3, 0.0, 0.0],
        nodes_truenodeids = [1, 0, 0], nodes_falsenodeids = [2, 0, 0],
        nodes_missing_value_tracks_true = [{missing}, 0, 0],
        target_treeids = [0, 0], target_nodeids = [1, 2], target_ids = [0, 0],
        target_weights = [1.0, 2.0]> (x)"""
    check(body, {"x": x}, y=np.where(np.where(np.isnan(x), missing, RULES[rule](x, threshold)), F(1), F(2)))
