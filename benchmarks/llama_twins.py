"""Writes one random 4-bit Llama twice, as ONNX and as GGUF, so that two runtimes do the very same work."""

from __future__ import annotations

from dataclasses import dataclass
from pathlib import Path
from typing import Any

import gguf
import numpy as np
import onnx
from numpy.typing import NDArray

CONTEXT = 4096
_HEAD = 64
_BLOCK = 32
_EPSILON = 1e-5
_ROTARY_BASE = 10000.0


@dataclass(frozen=True)
class Size:
    layers: int
    heads: int
    key_heads: int
    feed_forward: int
    vocabulary: int

    @property
    def width(self) -> int:
        return self.heads * _HEAD


# These are the sizes of SmolLM2-135M and of Llama 3.2 1B.
SIZES = {"135m": Size(30, 9, 3, 1536, 49152), "1.2b": Size(16, 32, 8, 8192, 128256)}

# The graph has the layout that onnxruntime-genai's builder writes. `@` stands for the layer's number.
_START = """
    one = Constant<value_ints = [1]>()
    shown = ReduceSum<keepdims = 0>(attention_mask, one)
    last = Sub(shown, one)
    lasts = Cast<to = 6>(last)
    positions = Shape<start = 1>(attention_mask)
    total = Cast<to = 6>(positions)
    rows = Constant<value_ints = [0, -1]>()
    table = Reshape(words_codes, rows)
    x0 = com.microsoft.GatherBlockQuantized<bits = 4, block_size = 32>(table, input_ids, words_scales)
"""
_NORM = f"SimplifiedLayerNormalization<axis = -1, epsilon = {_EPSILON:f}>"
_LAYER = """
    normal@ = {norm}(x@, gain)
    packed@ = {qkv}
    attended@, present_key@, present_value@ = com.microsoft.GroupQueryAttention
        <num_heads = {size.heads}, kv_num_heads = {size.key_heads}, do_rotary = 1>
        (packed@, "", "", past_key@, past_value@, lasts, total, cosines, sines)
    mixed@ = {output}
    middle@ = Add(x@, mixed@)
    normal_middle@ = {norm}(middle@, gain)
    gate@ = {gate}
    opening@ = Sigmoid(gate@)
    swish@ = Mul(gate@, opening@)
    up@ = {up}
    inner@ = Mul(swish@, up@)
    down@ = {down}
    x{following} = Add(middle@, down@)
"""


@dataclass(frozen=True)
class _Matrix:
    codes: NDArray[np.uint8]
    """It has the shape [row, block, weight]."""
    scales: NDArray[np.float16]

    def as_q4_0(self) -> NDArray[np.uint8]:
        """A block is its scale, and then bytes that each pair a weight with the one half a block later."""
        low, high = np.split(self.codes, 2, axis=-1)
        blocks = np.concatenate([self.scales[..., None].view(np.uint8), low | high << 4], axis=-1)
        return blocks.reshape(len(blocks), -1)


class _Writer:
    def __init__(self, folder: Path, size: Size) -> None:
        self.size = size
        self.random = np.random.default_rng(0)
        self.gguf = gguf.GGUFWriter(folder / "model.gguf", "llama")
        self.weights: dict[str, NDArray[Any]] = {}

    def draw(self, name: str, rows: int, depth: int, *, rotated: bool = False) -> _Matrix:
        """Returns a new matrix, and gives it to the GGUF file."""
        codes = self.random.integers(1, 16, (rows, depth // _BLOCK, _BLOCK), np.uint8)
        scales = self.random.uniform(0.1, 0.2, codes.shape[:2]) / np.sqrt(depth)
        matrix = _Matrix(codes, scales.astype(np.float16))
        order = np.arange(rows)
        if rotated:  # ONNX rotates the two halves of a head against each other, and llama.cpp neighbours.
            order = order.reshape(-1, 2, _HEAD // 2).transpose(0, 2, 1).ravel()
        self.gguf.add_tensor(
            f"{name}.weight", matrix.as_q4_0()[order], raw_dtype=gguf.GGMLQuantizationType.Q4_0
        )
        return matrix

    def product(self, operand: str, name: str, *matrices: _Matrix) -> str:
        """Returns the text of a product with the matrices side by side."""
        codes = np.concatenate([matrix.codes for matrix in matrices])
        self.weights[f"{name}_codes"] = codes[..., ::2] | codes[..., 1::2] << 4
        self.weights[f"{name}_scales"] = np.concatenate([m.scales for m in matrices], dtype=np.float32)
        shape = f"N = {len(codes)}, K = {codes[0].size}, bits = 4, block_size = {_BLOCK}"
        return (
            f"com.microsoft.MatMulNBits<{shape}, accuracy_level = 4>({operand}, {name}_codes, {name}_scales)"
        )

    def layer(self, index: int) -> str:
        width, inner, keys = self.size.width, self.size.feed_forward, self.size.key_heads * _HEAD
        block = f"blk.{index}"
        for name in "attn_norm", "ffn_norm":
            self.gguf.add_tensor(f"{block}.{name}.weight", np.ones(width, np.float32))
        query = self.draw(f"{block}.attn_q", width, width, rotated=True)
        key = self.draw(f"{block}.attn_k", keys, width, rotated=True)
        value = self.draw(f"{block}.attn_v", keys, width)
        products = {"qkv": self.product("normal@", f"qkv{index}", query, key, value)}
        for name, operand, tensor, rows, depth in (
            ("output", "attended@", "attn_output", width, width),
            ("gate", "normal_middle@", "ffn_gate", inner, width),
            ("up", "normal_middle@", "ffn_up", inner, width),
            ("down", "inner@", "ffn_down", width, inner),
        ):
            products[name] = self.product(
                operand, f"{name}{index}", self.draw(f"{block}.{tensor}", rows, depth)
            )
        text = _LAYER.format(norm=_NORM, size=self.size, following=index + 1, **products)
        return text.replace("@", str(index))

    def model(self) -> onnx.ModelProto:
        size = self.size
        head = self.product("final", "words", self.draw("token_embd", size.vocabulary, size.width))
        layers = "".join(map(self.layer, range(size.layers)))
        caches = [f"{part}{index}" for index in range(size.layers) for part in ("key", "value")]
        pasts = ", ".join(f"float[batch, {size.key_heads}, past, {_HEAD}] past_{name}" for name in caches)
        presents = ", ".join(
            f"float[batch, {size.key_heads}, all, {_HEAD}] present_{name}" for name in caches
        )
        model = onnx.parser.parse_model(f"""
            <ir_version: 10, opset_import: ["": 21, "com.microsoft": 1]>
            llama (int64[batch, new] input_ids, int64[batch, all] attention_mask, {pasts})
                => (float[batch, new, {size.vocabulary}] logits, {presents}) {{
                {_START} {layers}
                final = {_NORM}(x{size.layers}, gain)
                logits = {head}
            }}""")
        angles = np.arange(CONTEXT)[:, None] / _ROTARY_BASE ** np.linspace(0, 1, _HEAD // 2, endpoint=False)
        for name, array in (
            ("gain", np.ones(size.width)),
            ("cosines", np.cos(angles)),
            ("sines", np.sin(angles)),
        ):
            self.weights[name] = array.astype(np.float32)
        model.graph.initializer.extend(
            onnx.numpy_helper.from_array(a, name) for name, a in self.weights.items()
        )
        return model

    def finish_gguf(self) -> None:
        size, file = self.size, self.gguf
        file.add_tensor("output_norm.weight", np.ones(size.width, np.float32))
        for key, number in {
            "block_count": size.layers,
            "context_length": CONTEXT,
            "embedding_length": size.width,
            "feed_forward_length": size.feed_forward,
            "attention.head_count": size.heads,
            "attention.head_count_kv": size.key_heads,
            "vocab_size": size.vocabulary,
        }.items():
            file.add_uint32(f"llama.{key}", number)
        file.add_float32("llama.attention.layer_norm_rms_epsilon", _EPSILON)
        file.add_float32("llama.rope.freq_base", _ROTARY_BASE)
        file.add_string("tokenizer.ggml.model", "none")
        for step in (
            file.write_header_to_file,
            file.write_kv_data_to_file,
            file.write_tensors_to_file,
            file.close,
        ):
            step()


def write(folder: Path, size: Size) -> None:
    """Writes model.gguf, and then model.onnx with its data."""
    folder.mkdir(parents=True, exist_ok=True)
    writer = _Writer(folder, size)
    model = writer.model()
    writer.finish_gguf()
    (folder / "weights.data").unlink(missing_ok=True)
    onnx.save(model, folder / "model.onnx", save_as_external_data=True, location="weights.data")
