"""The core's own rewrites. They use only what any plugin can."""

from onnx_light import Phase, Rewrite

from .expand import expand_all_to_native
from .log_softmax import log_softmax
from .simplify import simplify

REWRITES = [
    Rewrite("simplify", simplify, Phase.SIMPLIFY),
    log_softmax,
    Rewrite("expand_to_native", expand_all_to_native, Phase.EXPAND),
    Rewrite("simplify", simplify, Phase.CLEAN_UP),
]
