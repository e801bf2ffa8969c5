"""The functions behind `onnx-light explain`, `profile`, `bench`, `compare`, `tune` and `optimize`.

The first five take a session, or a model with the keyword arguments of `InferenceSession`. Inputs that
`feeds` lacks are generated from their declared shapes, in which `dims` sets named sizes. Every result prints
as tables, and a notebook shows it as HTML.
"""

from ._session.optimized import Optimization
from ._tools.inspect.bench import Benchmark, bench
from ._tools.inspect.compare import compare
from ._tools.inspect.comparison import Comparison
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
