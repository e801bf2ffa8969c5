"""Winograd's fast inner product and its guard. These tests turn the method on for every processor."""

import numpy as np
import pytest
from graph_builder import Graph

from onnx_light._choose.tuned_values import ActiveValues

SWITCH = "fast_inner_product.minimum_rows"


@pytest.fixture(autouse=True)
def switched_on(monkeypatch):
    usual = ActiveValues.__call__

    def values(self, kernel, dtype):
        found = usual(self, kernel, dtype)
        return found | {SWITCH: 32} if SWITCH in found else found

    monkeypatch.setattr(ActiveValues, "__call__", values)


@pytest.fixture
def random():
    return np.random.default_rng(0)


def multiply(x, weights, **options):
    g = Graph()
    y = g("MatMul", g.input(x.astype(np.float32)), weights.astype(np.float32))
    y = g("Add", y, g.input(np.zeros((len(x), weights.shape[1]), np.float32)))
    return g.session(y, **options).run(None, g.feeds)[0]


def took_the_method(x, weights):
    """A plain sum of up to 768 terms has the same bits without optimization, so only the method differs."""
    fast, plain = multiply(x, weights), multiply(x, weights, optimize=False)
    return (fast != plain) & ~np.isnan(plain)


def error_of(x, weights):
    x, weights = (array.astype(np.float32).astype(np.float64) for array in (x, weights))
    return np.abs(multiply(x, weights) - x @ weights)


@pytest.mark.parametrize("threads", [1, 3, 16])
@pytest.mark.parametrize("activation", ["Relu", "Tanh"])
@pytest.mark.parametrize(
    ("rows", "depth", "columns"), [(32, 192, 256), (63, 400, 267), (611, 208, 256), (41, 3200, 258)]
)
def test_with_its_epilogue(rows, depth, columns, activation, threads):
    g = Graph()
    x, weights = g.normal(rows, depth), g.normal(depth, columns, scale=depth**-0.5)
    x[::7, 5] = 300  # The guard refuses these rows.
    weights[:, 190:192] = 0  # It also refuses the panel of these columns.
    y = g("Add", g("MatMul", g.input(x), weights), g.normal(columns))
    y = g("Add", g("Mul", y, 0.5), g("Neg", g.input((rows, columns))))
    terms = np.sqrt(x**2 @ weights**2) + 1
    assert "Linear" in g.check(g(activation, y), tolerance=1e-5, term_size=terms, threads=threads)


@pytest.mark.parametrize(
    ("kernel", "attributes"),
    [
        (1, {}),
        (1, {"strides": [2, 2]}),
        (3, {"strides": [2, 2], "pads": [1] * 4}),
        (2, {"dilations": [2, 2]}),
    ],
)
def test_in_a_convolution(kernel, attributes):
    g = Graph()
    y = g(
        "Relu",
        g("Conv", g.input((2, 192, 9, 11)), g.normal(200, 192, kernel, kernel), g.normal(200), **attributes),
    )
    g.check(y, term_size=14 * kernel, tolerance=1e-5)
    fast, plain = (g.session(y, optimize=flag).run(None, g.feeds)[0] for flag in (True, False))
    assert (fast != plain).any(axis=1).all()


@pytest.mark.parametrize("size", [1e-9, 1, 1e9])
@pytest.mark.parametrize("activation", [np.positive, np.abs, lambda x: np.maximum(x, 0)])
def test_it_rounds_about_as_much_as_a_plain_sum(random, activation, size):
    x = activation(random.normal(size=(60, 768))).astype(np.float32) * np.float32(size)
    weights = random.laplace(size=(768, 192)).astype(np.float32)
    assert took_the_method(x, weights).any(axis=1).all()
    plain_error = np.abs(multiply(x, weights, optimize=False) - x.astype(np.float64) @ weights)
    assert error_of(x, weights).mean() < 2 * plain_error.mean()


def test_the_stated_error_holds_where_the_unwanted_products_pile_up(random):
    signs = np.resize([1, 1, 1, 1, 1, -1, 1, -1], 1536)
    x = signs * random.uniform(0.9, 1.1, (40, 1536))
    weights = signs[:, None] * random.uniform(0.9, 1.1, (1536, 192)) * np.resize([1, 1, 1, 3.9, -0.26], 192)
    norms = np.linalg.norm(x, axis=1, keepdims=True) * np.linalg.norm(weights, axis=0)
    assert (error_of(x, weights) < 1e-5 * norms).all()


ODD_ROWS = {
    "zeros": lambda row: row * 0,
    "one-hot": lambda row: row * (np.arange(len(row)) == 3),
    "outlier": lambda row: np.where(np.arange(len(row)) == 3, 1e4, row),
    "integers": lambda row: np.round(row * 50),
    "float16": lambda row: row.astype(np.float16),
    "NaN": lambda row: np.where(np.arange(len(row)) == 3, np.nan, row),
    "infinity": lambda row: np.where(np.arange(len(row)) == 3, np.inf, row),
    "huge": lambda row: row * 1e30,
    "tiny": lambda row: row * 1e-30,
}


@pytest.mark.parametrize("change", ODD_ROWS.values(), ids=ODD_ROWS)
@pytest.mark.parametrize("odd", [[7], [0, 1, 2, 3, 4, 9, 59], range(60)], ids=len)
def test_an_odd_row_gets_a_plain_sum_and_changes_no_other(random, change, odd):
    x, weights = random.normal(size=(60, 256)), random.normal(size=(256, 192))
    expected = multiply(x, weights)
    x[odd] = [change(row) for row in x[odd]]
    expected[odd] = multiply(x, weights, optimize=False)[odd]
    np.testing.assert_array_equal(multiply(x, weights), expected)


@pytest.mark.parametrize(
    "kind", ["zeros", "one-hot", "integers", "NaN", "infinity", "huge", "tiny", "pruned", "large"]
)
def test_an_odd_column_gets_a_plain_sum(random, kind):
    changes = ODD_ROWS | {
        "integers": lambda column: np.where(column > 0, 1, -1),
        "pruned": lambda column: column * (np.arange(len(column)) % 10 > 0),
        "large": lambda column: column * 5,
    }
    x, weights = random.normal(size=(60, 256)), random.normal(size=(256, 256))
    weights[:, 70] = changes[kind](weights[:, 70])
    changed = took_the_method(x, weights).any(axis=0)
    assert not changed[70]
    assert changed[128:].all()


def test_features_in_other_units_get_plain_sums(random):
    units = np.where(np.arange(256) % 4 == 0, 30, 1)
    x, weights = random.normal(size=(60, 256)) * units, random.normal(size=(256, 192)) / units[:, None]
    assert not took_the_method(x, weights).any()


def test_a_row_has_the_same_bits_in_any_batch_and_on_any_threads(random):
    x, weights = random.normal(size=(333, 256)), random.normal(size=(256, 192))
    expected = multiply(x, weights, threads=1)
    np.testing.assert_array_equal(multiply(x, weights, threads=7), expected)
    np.testing.assert_array_equal(multiply(x[101:134], weights), expected[101:134])


def test_the_plan_cache_keeps_what_the_guard_found(random, tmp_path):
    x, weights = random.normal(size=(60, 256)), random.normal(size=(256, 256))
    weights[:, 3] = 0
    stored, restored = (multiply(x, weights, plan_cache=tmp_path) for _ in range(2))
    np.testing.assert_array_equal(stored, multiply(x, weights))
    np.testing.assert_array_equal(restored, stored)
