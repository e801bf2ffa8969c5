"""Events in Chrome's trace format, which Perfetto opens."""

from __future__ import annotations

from typing import Any

from .plan import Step


def step_name(step: Step) -> str:
    """Returns the name of its first node in the model, or for a helper step that of its output."""
    return step.nodes[0] if step.nodes else next(filter(None, step.outputs), step.op_type)


def event(name: str, category: str, start: float, end: float, /, **details: Any) -> dict[str, Any]:
    """The times are in seconds."""
    # They are rounded to nanoseconds, because viewers drop an event that ends just after its parent.
    first, last = round(start * 1e9), round(end * 1e9)
    return {
        "name": name,
        "cat": category,
        "ph": "X",
        "ts": first / 1000,
        "dur": (last - first) / 1000,
        "pid": 1,
        "tid": 1,
        "args": details,
    }
