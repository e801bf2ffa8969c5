"""The functions behind `onnx-light explain`, `profile`, `bench`, `compare`, `tune` and `optimize`.

The first five take a session, or a model with the keyword arguments of `InferenceSession`. Inputs that
`feeds` lacks are generated from their declared shapes.
"""

from ._session.optimized import Optimization
from ._tools.inspect.bench import Benchmark, bench
from ._tools.inspect.compare import Comparison, compare
from ._tools.inspect.explain import Explanation, explain
from ._tools.inspect.profile import Profile, profile
from ._tools.optimize import optimize
from ._tools.tune.whole_model import tune

__all__ = [
    "Benchmark",
    "Comparison",
    "Explanation",
    "Optimization",
    "Profile",
    "bench",
    "compare",
    "explain",
    "optimize",
    "profile",
    "tune",
]
