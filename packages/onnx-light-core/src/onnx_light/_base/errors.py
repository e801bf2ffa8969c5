"""What the runtime raises and warns with."""

from __future__ import annotations

import difflib
from collections.abc import Iterable


class OnnxLightError(Exception):
    """The base of every error that onnx-light raises."""


class ModelError(OnnxLightError):
    """The model cannot be read, or is not valid."""


class InputError(OnnxLightError, ValueError):
    """An argument or a feed is not what was expected."""


class KernelError(OnnxLightError):
    """No kernel takes a node, or its kernel failed."""


class Decline(Exception):
    """Raised by a kernel's set-up to pass the node on to the next kernel. The message is the reason."""


class OnnxLightWarning(UserWarning):
    """Something was skipped, and the rest goes on."""


def describe(error: BaseException) -> str:
    """Returns an exception as part of a message. The type is left out where the text is enough."""
    plain = isinstance(error, OnnxLightError) or type(error) is ValueError
    return str(error) if plain and str(error) else f"{type(error).__name__}: {error}"


def suggest(name: str, known: Iterable[str]) -> str:
    """Returns a sentence to append to a message about an unknown name, or nothing."""
    spelled = {candidate.lower(): candidate for candidate in sorted(known)}
    close = difflib.get_close_matches(name.lower(), spelled, n=3)
    return f" Did you mean {' or '.join(repr(spelled[match]) for match in close)}?" if close else ""
