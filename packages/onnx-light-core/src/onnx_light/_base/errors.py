"""What the runtime raises and warns with."""

from __future__ import annotations

from collections.abc import Iterable


class OnnxLightError(Exception):
    """The base of every error that onnx-light raises."""


class Fail(OnnxLightError):
    """What onnxruntime's class of this name catches. The next three are there for the same purpose."""


class InvalidArgument(OnnxLightError):
    """A feed or an argument is wrong."""


class InvalidGraph(OnnxLightError):
    """The graph breaks ONNX's rules."""


class RuntimeException(OnnxLightError):
    """A kernel has raised."""


class ModelError(OnnxLightError):
    """The model cannot be read, or is not valid."""


class NoSuchFile(ModelError):
    """There is no model under that name."""


class InvalidProtobuf(ModelError):
    """The data is not an ONNX model."""


class InvalidModel(ModelError, InvalidGraph, Fail):
    """The model is ONNX, and cannot be loaded. onnxruntime raises either of two classes for that."""


class InputError(InvalidArgument, ValueError):
    """An argument or a feed is not what was expected."""


class UsageError(InputError, RuntimeError):
    """A mistake for which onnxruntime raises RuntimeError, such as binding a buffer of the wrong size."""


class KernelError(OnnxLightError):
    """No kernel takes a node, or its kernel failed."""


class NoKernel(KernelError):
    """Every kernel declined the node, or there is none."""


class UnsupportedNode(NoKernel):
    """Every kernel declined the node. onnxruntime calls this NotImplemented."""


class UnknownOperator(NoKernel, InvalidGraph):
    """Nothing is registered for an operator in ONNX's own domain."""


class UnknownCustomOperator(NoKernel, Fail):
    """Nothing is registered for an operator in another domain."""


class StepError(KernelError, Fail, InvalidArgument, RuntimeException):
    """A kernel failed. In onnxruntime each kernel picks one of three classes, so all three catch this."""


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
    import difflib

    spelled = {candidate.lower(): candidate for candidate in sorted(known)}
    close = difflib.get_close_matches(name.lower(), spelled, n=3)
    return f" Did you mean {' or '.join(repr(spelled[match]) for match in close)}?" if close else ""
