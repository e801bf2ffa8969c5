from typing import TypedDict

class _Operation(TypedDict):
    inputs: int
    attributes: dict[str, float]  # The defaults, in the order of the parameters alpha and beta.
    standard: bool  # Whether it is the ONNX operator of that name, from floats to floats.

MAX_CHAIN_INPUTS: int
MAX_CHAIN_OPERATIONS: int

def operations() -> dict[str, _Operation]: ...
def simd_level() -> int: ...
def has_bfloat16() -> bool: ...
def kernels() -> object: ...
