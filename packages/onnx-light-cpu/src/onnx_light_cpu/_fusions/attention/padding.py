"""Runs an encoder on its real tokens only.

Between attentions the tokens are packed, as [1, tokens, feature]. Attention gets them unpacked, with a copy
of an earlier token of the same text at each position that was left out, which its mask then hides.
"""

from __future__ import annotations

import functools

import numpy as np

from onnx_light import Dim, DType, Editor, Node, Rewrite, Schema, Symbolic, Value

from ..matching import DOMAIN, OutputTypes
from .tokens import ATTENTION, Encoder, ReadsPadding, Role, find_encoder, find_entry

# A key is hidden if the mask lowers its score by more than this. The mildest masks in use add -10,000.
_HIDING = np.float32(-9000)


def _ints(*numbers: int) -> np.ndarray[tuple[int], np.dtype[np.int64]]:
    return np.array(numbers, np.int64)


def _any_of(editor: Editor, flags: list[Value]) -> Value:
    return functools.reduce(functools.partial(editor.op, "Or"), flags)


def _needed_keys(editor: Editor, mask: Value, highest_by_key: Value) -> Value:
    """Returns [batch, position]. A query that the mask leaves no key attends to all, so all are needed."""
    highest_by_query = editor.op("ReduceMax", mask, _ints(3), keepdims=1)
    lowest = editor.op("ReduceMin", highest_by_query, _ints(1, 2), keepdims=0)
    limit = editor.op("Add", editor.op("Min", lowest, np.float32(0)), _HIDING)
    return editor.op("Not", editor.op("Less", highest_by_key, limit))


class _Packer:
    """Rewires the nodes in running order, so that they keep their names and their kernels."""

    def __init__(self, editor: Editor, encoder: Encoder) -> None:
        self._editor, self._encoder = editor, encoder
        masks = dict.fromkeys(encoder.masks)
        highest_by_key = {mask: editor.op("ReduceMax", mask, _ints(1, 2), keepdims=0) for mask in masks}
        needed = [_needed_keys(editor, mask, highest_by_key[mask]) for mask in masks]
        for weights in dict.fromkeys(encoder.weights):
            needed.append(editor.op("Squeeze", editor.op("Cast", weights, to=int(DType.BOOL)), _ints(2)))
        everywhere = editor.op("Expand", _any_of(editor, needed), editor.op("Shape", encoder.entry, end=2))
        self._positions = editor.op("KeptPositions", everywhere, domain=DOMAIN, outputs=2)
        assert self._positions.producer is not None
        self._places = self._positions.producer.outputs[1]
        shown = [editor.op("Greater", highest_by_key[mask], _HIDING) for mask in masks]
        self._is_real = _any_of(editor, shown)
        self._count = Symbolic.fresh()
        editor.assume(self._positions, (1, self._count))
        editor.assume(self._places, (encoder.entry.shape or ())[:2])
        self._packed: dict[Value, Value] = {}
        self._unpacked: dict[Value, Value] = {}

    def can_run(self) -> bool:
        """Returns whether the session has kernels for the new nodes."""
        new = self._editor.unattached([self._zeroed(self._unpacked_of(self._packed_of(self._encoder.entry)))])
        return all(map(self._editor.kernel, new))

    def _packed_of(self, value: Value) -> Value:
        if value not in self._packed:
            rows = self._editor.op(
                "TakeTokens", self._unpacked.get(value, value), self._positions, domain=DOMAIN
            )
            self._packed[value] = self._packed[rows] = rows
        return self._packed[value]

    def _unpacked_of(self, value: Value) -> Value:
        if value not in self._unpacked:
            self._unpacked[value] = self._editor.op(
                "TakeTokens", self._packed[value], self._places, domain=DOMAIN
            )
        return self._unpacked[value]

    def _zeroed(self, value: Value) -> Value:
        axes = _ints(*range(2, value.rank or 2))
        is_real = self._editor.op("Unsqueeze", self._is_real, axes) if axes.size else self._is_real
        return self._editor.op("Where", is_real, value, np.float32(0))

    def _operand(self, value: Value | None, role: Role) -> Value | None:
        if value is None or value.constant is not None:
            return value
        if role is Role.BY_TOKEN:
            return self._packed_of(value) if self._encoder.has_token_axes(value) else value
        is_inside = value in self._encoder.tokens and value is not self._encoder.entry
        return self._unpacked_of(value) if is_inside else value

    def rewire(self, node: Node, role: Role) -> None:
        editor = self._editor
        editor.current = node
        editor.rewire(node, [self._operand(value, role) for value in node.inputs])
        if role is Role.READER:
            return
        if any(value.is_output for value in node.outputs):
            self._take_over_outputs(node, role)
            return
        for value in node.outputs:
            self._note_result(value, value.name, value.shape, role)

    def _note_result(self, value: Value, name: str, shape: tuple[Dim, ...] | None, role: Role) -> None:
        if not name or shape is None:  # The node omits this output.
            return
        self._encoder.tokens.add(value)
        value.name = f"{name}/real tokens"  # It is no longer the model's value of that name.
        self._editor.assume(value, (1, self._count, shape[2]) if role is Role.BY_TOKEN else shape)
        (self._packed if role is Role.BY_TOKEN else self._unpacked)[value] = value

    def _take_over_outputs(self, node: Node, role: Role) -> None:
        """A copy of the node computes the tokens, so that a graph output can keep its name and shape."""
        editor = self._editor
        copy = editor.like(node, *node.inputs).producer
        assert copy is not None
        pairs = [(old, new) for old, new in zip(node.outputs, copy.outputs, strict=True) if old.name]
        for old, new in pairs:
            self._note_result(new, old.name, old.shape, role)
        stand_ins = [self._zeroed(self._unpacked_of(new)) if old.is_output else new for old, new in pairs]
        if not editor.replace([old for old, _ in pairs], stand_ins):
            raise RuntimeError("an output could not be unpacked")
        for (old, new), stand_in in zip(pairs, stand_ins, strict=True):
            self._note_result(new, old.name, old.shape, role)  # `replace` may have given it the old ones.
            # Other readers go on with the tokens as they were before any became 0.
            for reader in list(stand_in.consumers):
                editor.rewire(reader, [new if value is stand_in else value for value in reader.inputs])


def _pack(editor: Editor, entry: Value) -> str:
    """Returns the note for `explain`."""
    try:
        encoder = find_encoder(editor, entry)
    except ReadsPadding as reason:
        return f"padding is computed: {reason}"
    outputs = [value for value in editor.outputs if value in encoder.tokens and value is not entry]
    if outputs and not editor.skip_padding:
        return f"padding is computed: the output {outputs[0].name!r} has it; skip_padding=True makes it 0"
    if any(value.producer and editor.guard(value.producer) for value in outputs):
        return "padding is computed: another library's kernel computes an output"
    packer = _Packer(editor, encoder)
    if not packer.can_run():
        return "padding is computed: the session lacks a kernel to skip it"
    for node, role in encoder.roles.items():
        packer.rewire(node, role)
    return "padding is skipped"


def _skip_padding(editor: Editor) -> None:
    first = next(editor.nodes([ATTENTION.rpartition(":")[2]]), None)
    if first is None or first.domain != DOMAIN or editor.is_subgraph or editor.skip_padding is False:
        return
    if entry := find_entry(first):
        editor.note(first, _pack(editor, entry))
    elif editor.skip_padding:
        editor.note(first, "padding is computed: this is not masked attention to products of one input")


skip_padding = Rewrite("skip_padding", _skip_padding)


def _infer_positions(node: Node) -> OutputTypes:
    return [(DType.INT64, (1, None)), (DType.INT64, node.input(0).shape)]


def _infer_tokens(node: Node) -> OutputTypes:
    tokens, indices = node.input(0).shape, node.input(1).shape
    return [(DType.FLOAT, (*indices, *tokens[2:]) if tokens and indices else None)]


SCHEMAS = [Schema("KeptPositions", DOMAIN, _infer_positions), Schema("TakeTokens", DOMAIN, _infer_tokens)]
