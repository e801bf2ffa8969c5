"""A float16 value is the same number for all its readers."""

import numpy as np
import pytest
from graph_builder import Graph


def test_float16_with_omitted_outputs():
    g = Graph()
    x, scale = g.input(g.normal(2, 4).astype(np.float16)), np.ones(4, np.float16)
    y, _, deviation = g("LayerNormalization", x, scale, outputs=3)
    g.nodes[-1].output[1] = ""
    g.check(y, deviation, tolerance=1e-3)


def test_a_float16_operand_of_unknown_type_is_not_left_behind():
    g = Graph()
    x = g.input(g.normal(3).astype(np.float16))
    g.check(g("Add", x, g("SequenceAt", g("SequenceConstruct", x), np.int64(0))), tolerance=0)


def position(g):
    """Returns a value that float16 has to round, and that value as it is rounded."""
    x = np.linspace(0, 1, 2000).astype(np.float16)
    return g("Mul", g.input(x), np.float16(63)), x * np.float16(63)


COPIES = {
    "itself": lambda g, x: x,
    "reshaped": lambda g, x: g("Reshape", x, [1, -1]),
    "selected": lambda g, x: g("Max", g("Relu", x), np.float16(-1)),
    "joined": lambda g, x: g("Slice", g("Concat", x, x, axis=0), [0], [2000]),
}


@pytest.mark.parametrize("copy", COPIES)
def test_a_value_that_is_an_output_is_rounded_for_its_other_readers(copy):
    g = Graph()
    x, rounded = position(g)
    shown, rest = g.session(COPIES[copy](g, x), g("Sub", x, np.float16(32))).run(None, g.feeds)
    np.testing.assert_array_equal(shown.ravel(), rounded)
    np.testing.assert_array_equal(rest, rounded - np.float16(32))


@pytest.mark.parametrize("op_type, function", [("Floor", np.floor), ("Ceil", np.ceil), ("Round", np.rint)])
def test_an_operator_that_jumps_reads_the_rounded_value(op_type, function):
    g = Graph()
    x, rounded = position(g)
    g.check(g(op_type, x), expected=[function(rounded)], tolerance=0)


def test_a_comparison_reads_the_rounded_value():
    g = Graph()
    x, rounded = position(g)
    g.check(g("Equal", x, rounded), expected=[np.ones(2000, bool)])


def test_values_between_continuous_operators_are_not_rounded():
    g = Graph()
    x = g("MatMul", g.input(np.float16(g.normal(3, 8))), np.float16(g.normal(8, 8)))
    g.check(g("Mul", x, g("Sigmoid", x)), steps=["Cast", "Linear", "Cast"], tolerance=2e-3)
