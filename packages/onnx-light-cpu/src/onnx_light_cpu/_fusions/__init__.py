"""Every rewrite of the plugin in the order in which they run, and the records of the operators they make."""

from __future__ import annotations

from dataclasses import replace

from onnx_light import Phase, Rewrite, Schema

from . import low_bit, microsoft, ml, normalization, vision
from .attention import attention, decoder, padding, rotary
from .attention import microsoft as microsoft_attention
from .conv import convolution, layout
from .elementwise import activations, chains, half
from .int8 import dynamic, qdq_between, qdq_operators, qdq_products
from .int8 import epilogue as int8_epilogue
from .int8 import layout as int8_layout
from .matmul import flattened, half_weights, linear

_PHASES: dict[int, list[Rewrite]] = {
    Phase.STORED: [microsoft.spell_out_microsoft_operators, half_weights.keep_float16_weights],
    Phase.WIDEN: [half.cast_integers_through_float, half.widen_float16, chains.expand_plugin_operators],
    Phase.CANONICAL: [
        activations.gelu,
        activations.swish,
        activations.microsoft_gelu,
        convolution.padded_convolution,
        flattened.flattened_product,
        ml.encode_constant,
        ml.number_the_classes,
        normalization.layer_normalization,
        normalization.rms_normalization,  # It would also match the end of a layer normalization.
        normalization.batch_normalization,
        normalization.group_normalization,
    ],
    # These make operators of our own, so they wait for the patterns that expect standard ones.
    Phase.STANDARD + 10: [
        activations.affine_hard_swish,
        ml.join_one_hot_encoders,
        rotary.rotary_embedding,
        microsoft_attention.projecting_attention,
        microsoft_attention.quantized_attention,
    ],
    Phase.ATTENTION: [attention.attention, decoder.attention_operands, decoder.float16_cache],
    Phase.QUANTIZED: [
        qdq_operators.qlinear_operator,
        qdq_operators.qlinear_selection,
        qdq_operators.qgemm,
        dynamic.spell_out_scaled_product,
        dynamic.scaled_integer_product,
        qdq_products.quantized_convolution,
        qdq_products.quantized_matrix_product,
        qdq_products.quantized_table,
        qdq_products.dequantized_constant,  # It takes what the others have left.
    ],
    Phase.LINEAR: [
        low_bit.align_bnb4_blocks,
        low_bit.low_bit_linear,
        linear.linear,
        half_weights.widen_other_weights,
    ],
    Phase.LAYOUT: [
        layout.channels_last(
            layout.RULES | normalization.LAYOUT_RULES | vision.LAYOUT_RULES | int8_layout.RULES
        ),
        dynamic.quantize_in_place,
        qdq_between.transposed_operand,
    ],
    Phase.EPILOGUE: [
        convolution.convolution_epilogue,
        convolution.convolution_prelu,
        normalization.normalization_epilogue,
        int8_epilogue.quantized_epilogue,
        qdq_between.quantized_movement,
        qdq_between.quantized_mean,
        qdq_between.quantized_elementwise,
        int8_epilogue.quantized_residual,  # It joins the results of quantized_epilogue and the line above.
    ],
    Phase.MERGE: [
        convolution.expanded_convolution,
        low_bit.merge_low_bit_projections,
        linear.merge_projections,
    ],
    Phase.CHAIN - 10: [padding.skip_padding],  # It must see the Mul of a pooling, which a chain would hide.
    Phase.CHAIN: [ml.move_strings, normalization.residual_normalization, chains.element_wise_chain],
}
REWRITES = [replace(rewrite, order=phase) for phase, rewrites in _PHASES.items() for rewrite in rewrites]

SCHEMAS: list[Schema] = [
    *activations.SCHEMAS,
    *attention.SCHEMAS,
    *chains.SCHEMAS,
    *convolution.SCHEMAS,
    *half_weights.SCHEMAS,
    *int8_epilogue.SCHEMAS,
    *layout.SCHEMAS,
    *linear.SCHEMAS,
    *low_bit.SCHEMAS,
    *normalization.SCHEMAS,
    *padding.SCHEMAS,
    *qdq_between.SCHEMAS,
    *rotary.SCHEMAS,
]
