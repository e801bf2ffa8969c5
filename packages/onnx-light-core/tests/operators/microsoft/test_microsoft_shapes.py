"""Symbolic sizes pass through com.microsoft operators, since the fusions after them need those."""

import onnx.parser
import pytest

import onnx_light

CASES = {
    "y = com.microsoft.SkipLayerNormalization(x, x, gamma)": "(B, S, 64)",
    "y = com.microsoft.FusedMatMul<transB = 1>(x, x)": "(B, S, S)",
    "y = com.microsoft.MatMulNBits<K = 64, N = 8, block_size = 32>(x, packed, scales)": "(B, S, 8)",
    "z, y = com.microsoft.MultiHeadAttention<num_heads = 4>(x, x, x, , , , past, past)": "(B, 4, P+S, 16)",
    "y = com.microsoft.GroupQueryAttention<num_heads = 2, kv_num_heads = 1>(x, , , , , n, n)": "(B, S, 32)",
}


@pytest.mark.parametrize(("line", "shape"), CASES.items())
def test_symbolic_shape(line, shape):
    seen = []

    @onnx_light.kernel("Observe", "test")
    class Observe:
        def __init__(self, node):
            seen.append((node.inputs[0].dtype, str(node.inputs[0].shape)))

        def __call__(self, x):
            return x

    model = onnx.parser.parse_model(f"""
        <ir_version: 10, opset_import: ["" : 21, "com.microsoft" : 1, "test" : 1]>
        g (float[B, S, 64] x, float[64] gamma, uint8[8, 2, 16] packed, float[8, 2] scales,
           float[B, 4, P, 16] past, int32[1] n) => (float[] out) {{
            {line}
            out = test.Observe(y)
        }}""")
    onnx_light.InferenceSession(model, kernels=[Observe])
    assert set(seen) == {(onnx_light.DType.FLOAT, shape)}
