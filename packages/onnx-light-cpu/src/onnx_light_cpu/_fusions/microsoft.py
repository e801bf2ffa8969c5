"""onnxruntime's fused operators become standard nodes, which the other fusions then take in our way."""

from __future__ import annotations

from onnx_light import Editor, Rewrite


def _spell_out(editor: Editor) -> None:
    """It runs before folding, so that a transposition of the weights is done when the model loads."""
    for node in editor.nodes():
        if node.domain != "com.microsoft":
            continue
        outputs = editor.expand(node)
        if outputs is not None and len(outputs) >= len(node.outputs):
            editor.replace(node.outputs, outputs[: len(node.outputs)])


spell_out_microsoft_operators = Rewrite("spell_out_microsoft_operators", _spell_out)
