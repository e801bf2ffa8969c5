"""What becomes of onnxruntime's configuration entries. One that is not named here changes no result."""

from __future__ import annotations

from collections.abc import Mapping
from pathlib import Path
from typing import NamedTuple

from .._base.errors import InputError

_EXACT = "onnx-light does not make that approximation"

# Each entry has the one value that is accepted, which is onnxruntime's default, and the reason.
_REFUSED = {
    "mlas.enable_gemm_fastmath_arm64_bfloat16": ("0", 'precision="bfloat16" does that here'),
    "mlas.qnbit.force_fp32": ("0", "MatMulNBits follows its attribute accuracy_level"),
    "mlas.use_lut_gemm": ("0", _EXACT),
    "optimization.enable_cast_chain_elimination": ("0", _EXACT),
    "optimization.enable_gelu_approximation": ("0", _EXACT),
    "session.disable_cpu_ep_fallback": ("0", "onnx-light runs on the CPU only"),
    "session.enable_quant_qdq_cleanup": ("0", _EXACT),
    "session.gqa_value_layout": ("BNSH", "the value cache has the layout that the model declares"),
    "session.moe.offload.min_expert_weight": ("0", _EXACT),
    "session.moe.offload.tail_substitution_threshold": ("0", _EXACT),
}


class Effects(NamedTuple):
    """What a session's entries ask for."""

    external_folder: Path | None
    flush_denormals: bool
    optimize: bool
    threads: int
    """0 leaves them as they are."""


def effects_of(entries: Mapping[str, str]) -> Effects:
    """Raises InputError for an entry that would change results and cannot be honoured."""
    for key, (accepted, reason) in _REFUSED.items():
        if str(entries.get(key, accepted)) not in (accepted, ""):
            raise InputError(
                f"the configuration entry {key}={entries[key]!r} is refused, because {reason}: remove it"
            )
    threads = str(entries.get("session.intra_op_num_threads", 0))
    if not threads.isdecimal():
        raise InputError(f"session.intra_op_num_threads must be a whole number from 0 up, not {threads!r}")
    folder = entries.get("session.model_external_initializers_file_folder_path")
    # Nodes between DequantizeLinear and QuantizeLinear surely compute in floats only if nothing is fused.
    keeps_qdq = str(entries.get("session.disable_quant_qdq")) == "1"
    return Effects(
        external_folder=Path(folder).absolute() if folder else None,
        flush_denormals=str(entries.get("session.set_denormal_as_zero")) == "1",
        optimize=not keeps_qdq and entries.get("session.graph_optimization_level") != "disable_all",
        threads=int(threads),
    )
