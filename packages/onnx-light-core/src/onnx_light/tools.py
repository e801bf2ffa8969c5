"""Seeing inside a model: the functions behind `onnx-light explain`, `profile`, `bench` and `compare`.

Each takes a session, or a model with the keyword arguments of `InferenceSession`. The model may be named
`hf://owner/repo/file.onnx`. Inputs that `feeds` lacks are generated from their declared shapes.
"""

from ._tools.inspect.bench import Benchmark, bench
from ._tools.inspect.compare import Comparison, compare
from ._tools.inspect.explain import Explanation, explain
from ._tools.inspect.profile import Profile, profile

__all__ = ["Benchmark", "Comparison", "Explanation", "Profile", "bench", "compare", "explain", "profile"]
