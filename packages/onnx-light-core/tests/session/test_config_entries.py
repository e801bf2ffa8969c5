"""onnxruntime's configuration entries are honoured, refused by name, or harmless."""

import pytest
from model_builder import f32, parse

import onnx_light

MODEL = parse("g () => (y) { y = Neg(w) }", {"": 21}, {"w": f32(1)})


def session_with(key, value):
    options = onnx_light.SessionOptions()
    options.add_session_config_entry(key, value)
    return onnx_light.InferenceSession(MODEL, options)


@pytest.mark.parametrize(
    ("key", "refused", "default"),
    [
        ("session.gqa_value_layout", "BNHS", "BNSH"),
        ("optimization.enable_gelu_approximation", "1", "0"),
        ("session.enable_quant_qdq_cleanup", "1", "0"),
        ("session.intra_op_num_threads", "many", "0"),
    ],
)
def test_an_entry_is_refused_unless_it_has_its_default(key, refused, default):
    with pytest.raises(onnx_light.OnnxLightError, match=f"{key}.*{refused}"):
        session_with(key, refused)
    assert session_with(key, default).run(None, {})[0] == -1


@pytest.mark.parametrize(
    ("key", "value", "steps"),
    [
        ("session.graph_optimization_level", "disable_all", 1),
        ("session.disable_quant_qdq", "1", 1),
        ("session.disable_prepacking", "1", 0),
        ("my.program.note", "1", 0),
    ],
)
def test_which_entries_turn_rewrites_off(key, value, steps):
    assert len(session_with(key, value).explain()) == steps


def test_threads():
    assert session_with("session.intra_op_num_threads", "5").engine.threads == 5


def test_an_adapter_is_refused():
    with pytest.raises(onnx_light.OnnxLightError, match="add_active_adapter"):
        onnx_light.RunOptions().add_active_adapter(object())
