"""How `kernel --tune` and `tune MODEL` decide, on kernels whose time is scripted."""

# ruff: noqa: F811  (fixtures are imported)
import itertools
import json
import re
from pathlib import Path

import numpy as np
import onnx
import pytest
from tuning_helpers import cache_file, chain, command, demo  # noqa: F401

import onnx_light
from onnx_light import DType, tools
from onnx_light._choose.tuning_keys import Tunable
from onnx_light._tools import timer


@pytest.fixture
def calibrate(command):
    def run(*arguments):
        [calibration] = command("kernel", "--kernel", "Step", "--tune", "--json", *arguments).json[
            "calibrations"
        ]
        return calibration

    return run


@pytest.fixture
def tune(command, tmp_path):
    def run(model, *arguments, status=0):
        onnx.save(model, tmp_path / "model.onnx")
        done = command("tune", tmp_path / "model.onnx", "--json", *arguments, status=status)
        return done.json or done.err

    return run


def persisted(path):
    entries = json.loads(path.read_text())["entries"] if path.exists() else []
    return {entry["kernel"]: entry["values"] for entry in entries}


def test_each_parameter_gets_its_best_value(demo, calibrate, cache_file):
    demo.add("Step", lambda size, a, b: 0.1 * (1 + abs(a - 4) + abs(b - 1)), names="ab")
    assert calibrate()["cache_update"]["status"] == "updated"
    assert persisted(cache_file) == {"demo:Step": {"a": 4, "b": 1}}
    again = calibrate()
    assert [c["baseline_value"] for c in again["comparisons"]] == [4, 1]
    assert again["cache_update"]["status"] == "unchanged"


def test_a_small_gain_counts_only_for_parameter(demo, calibrate, cache_file):
    demo.add("Step", lambda size, block: 1.98 if block == 4 else 2)
    assert calibrate()["selected_values"] == {"block": 2}
    [comparison] = calibrate("--parameter", "block=default,1,4")["comparisons"]
    assert [row["speedup"] for row in comparison["values"]] == pytest.approx([1, 1, 2 / 1.98])
    assert [row["duration_seconds"] for row in comparison["values"]] == pytest.approx([2e-3, 2e-3, 1.98e-3])
    assert persisted(cache_file) == {"demo:Step": {"block": 4}}


def test_a_machine_that_speeds_up_is_no_gain(demo, calibrate):
    calls = itertools.count()
    demo.add("Step", lambda size, block: 4 * 0.99 ** next(calls))
    assert calibrate()["selected_values"] == {"block": 2}


def test_noise_seldom_passes_for_a_gain():
    random = np.random.default_rng(0)
    for rounds in (5, 12, 40):
        pairs = random.lognormal(0, 0.3, (1000, 2, rounds))
        assert np.mean([timer.assured_speedup(a, b) > 1 for a, b in pairs]) < 0.06
    assert np.mean([timer.assured_speedup(1.5 * a, b) > 1.03 for a, b in pairs]) > 0.95
    assert timer.assured_speedup(np.full(4, 9.0), np.ones(4)) == 0


def test_a_gain_on_one_workload_must_not_cost_another(demo, calibrate):
    demo.add("Step", lambda size, block: {8: 0.1 * block, 64: 4 / block}[size], sizes=(8, 64))
    assert calibrate("--maximum-duration-ms", "1000")["selected_values"] == {"block": 2}


@pytest.mark.parametrize("sweep", [[], ["--parameter", "block=default,1,4,8"]])
def test_wrong_and_failing_values_are_rejected(demo, calibrate, sweep):
    def compute(x, block):
        if block == 1:
            raise ValueError("no such block")
        return {2: x, 4: np.nextafter(x, 2), 8: x * np.float32(1.001)}[block]

    demo.add("Step", lambda size, block: 1 / block, compute)
    [comparison] = calibrate(*sweep)["comparisons"]
    assert comparison["selected_value"] == 4
    reasons = {row["value"]: row["reason"] for row in comparison["rejected"]}
    assert list(reasons) == [1, 8] and "no such block" in reasons[1] and "differs" in reasons[8]


def test_a_cached_value_that_has_become_wrong_is_replaced(demo, calibrate, cache_file):
    broken = []
    demo.add("Step", lambda size, block: 1 / block, lambda x, block: -x if block in broken else x)
    assert calibrate()["selected_values"] == {"block": 8}
    broken.append(8)
    assert "give way to the defaults" in calibrate()["notes"][0]
    assert persisted(cache_file) == {"demo:Step": {"block": 4}}


@pytest.mark.parametrize("milliseconds", [5, 20, 40, 250])
def test_the_time_budget_is_kept(demo, calibrate, milliseconds):
    demo.add("Step", lambda size, a, b: size / 50 * (0.5 if a == 8 else 1), sizes=(25, 100), names="ab")
    calibration = calibrate("--maximum-duration-ms", milliseconds)
    assert 0 < demo.now == pytest.approx(calibration["elapsed_seconds"])
    assert demo.now <= milliseconds / 1000 + 1e-9
    assert (calibration["selected_values"].get("a") == 8) == (milliseconds == 250)
    assert milliseconds == 250 or "--maximum-duration-ms" in calibration["notes"][-1]


def test_the_memory_budget_is_kept(demo, calibrate, command):
    demo.add("Step", lambda size, block: 1, sizes=(2**40, 2**18, 64))
    assert len(calibrate("--maximum-memory-mb", "1")["notes"]) == 2
    assert {size for _, size, _ in demo.calls} == {64}
    demo.add("Huge", lambda size, block: 1, sizes=(2**40,))
    assert "--maximum-memory-mb" in command("kernel", "--kernel", "Huge", "--tune", status=1).err


def test_a_kernel_for_any_dtype_is_tuned_for_the_one_named(demo, calibrate, command):
    demo.add("Step", lambda size, block: 1 / block, dtypes=None)
    assert calibrate("--dtype", "INT32")["element_type"] == DType.INT32
    tunables = command("kernel", "--kernel", "Step", "--json").json["kernels"][0]["tunables"]
    assert [(t["element_type"], t["active_values"]["block"]) for t in tunables] == [(1, 2), (6, 8)]


def test_the_manual_s_kernel_is_tuned_as_a_session_plugin(demo, command, tmp_path, monkeypatch):
    manual = (Path(__file__).parents[5] / "docs" / "tuning.md").read_text()
    hook = "@onnx_light.hookimpl\ndef onnx_light_kernels():\n    return [project]\n"
    (tmp_path / "projection.py").write_text(re.search(r"```python\n(.*?)```", manual, re.S)[1] + hook)
    metadata = tmp_path / "projection-1.dist-info"
    metadata.mkdir()
    (metadata / "METADATA").write_text("Metadata-Version: 2.1\nName: projection\nVersion: 1\n")
    (metadata / "entry_points.txt").write_text("[onnx_light.session_kernels]\nprojection = projection\n")
    monkeypatch.syspath_prepend(tmp_path)
    onnx_light._plugins.discovery.discover()
    assert command("kernel", "--list", "--library", "projection").out == "my.domain:Project\n"
    done = command("kernel", "--kernel", "project", "--library", "projection", "--tune", "--json")
    [comparison] = done.json["calibrations"][0]["comparisons"]
    assert [row["value"] for row in comparison["values"]] == [64, 16, 256]


def test_every_registered_schema_runs_its_workloads_with_every_candidate():
    from onnx_light._tools.tune.workloads import Case, registry_for

    resources, count = onnx_light._native.Resources(2, 0), 0
    for kernel in onnx_light.registered_kernels():
        for tunable in (Tunable(kernel, dtype) for dtype in kernel.dtypes or [DType.FLOAT]):
            if not tunable.calibratable:
                continue
            registry = registry_for(kernel)
            for workload in kernel.tuning.workloads:
                case = Case.make(tunable, workload, registry, resources)
                count += 1
                for parameter in tunable.parameters:
                    for value in parameter.candidates:
                        case.checked(tunable.defaults | {parameter.name: value})
    assert count > 100


def test_a_model_is_tuned_on_its_own_shapes(demo, tune, cache_file, command, tmp_path):
    demo.add("A", lambda size, block: 2 if size != 16 else 2 + abs(block - 8))
    demo.add("B", lambda size, block: 2 + abs(block - 1), sizes=())
    demo.add("C", lambda size, block: 2)
    demo.add("Unused", lambda size, block: 1 / block)
    data = tune(chain("A", "B", "C"))
    assert persisted(cache_file) == {"demo:A": {"block": 8}, "demo:B": {"block": 1}}
    assert (data["before_seconds"], data["after_seconds"]) == pytest.approx((13e-3, 6e-3))
    assert [schema["share"] for schema in data["schemas"]] == pytest.approx([8 / 13, 3 / 13, 2 / 13])
    text = command("tune", tmp_path / "model.onnx").out
    assert "6.00 ms before and 6.00 ms after" in text and "The cache is unchanged" in text


def test_a_gain_that_the_whole_model_does_not_show_is_dropped(demo, tune, cache_file):
    demo.add("A", lambda size, block: 2 if block == 8 else 4)
    demo.add("B", lambda size, block: 5 if demo.calls and demo.calls[-1][2] == {"block": 8} else 2, sizes=())
    data = tune(chain("A", "B"))
    assert "within the noise" in data["verdict"] and data["speedup"] == 1 and not cache_file.exists()


def test_a_value_that_would_slow_other_models_is_dropped(demo, tune, cache_file):
    demo.add("A", lambda size, block: 8 / block if size == 16 else block)
    assert "would slow others" in tune(chain("A"))["verdict"] and not cache_file.exists()


def test_one_wrong_value_does_not_hide_another_kernel_s_gain(demo, tune, cache_file):
    demo.add("A", lambda size, block: 16 / block, lambda x, block: x * 2 if block == 8 else x)
    demo.add("B", lambda size, block: 16 / block)
    demo.add("C", lambda size, block: 16 / block, shared_with="demo:B")
    tune(chain("A", "C"))
    assert persisted(cache_file) == {"demo:A": {"block": 4}, "demo:B": {"block": 8}}


@pytest.mark.parametrize("milliseconds", [100, 400, 1000])
def test_tune_keeps_its_budget(demo, tune, cache_file, milliseconds):
    demo.add("A", lambda size, block: 16 / block)
    data = tune(chain("A"), "--maximum-duration-ms", milliseconds)
    assert demo.now <= milliseconds / 1000 + 1e-9
    assert cache_file.exists() == (data["speedup"] > 1) == (data["trials"] > 0)
    assert (data["trials"], data["untried"]) == (0, 3) or milliseconds > 100


def test_models_that_cannot_be_tuned(demo, tune):
    assert "none of the model's kernels" in tune(chain("Identity", domain=""))["verdict"]
    demo.add("Dice", lambda size, block: 2, lambda x, block: x + len(demo.calls))
    assert "differ from run to run" in tune(chain("Dice"), status=1)


def test_native_kernels_inside_a_branch_are_found(tune):
    model = onnx.parser.parse_model(
        """<ir_version: 8, opset_import: ["": 18]> g (bool c, float[n] x) => (float[n] y) {
            y = If(c) <then_branch = a () => (float[n] t) { t = Abs(x) },
                       else_branch = b () => (float[n] e) { e = Softmax(x) }> }"""
    )
    data = tune(model, "--dim", "n=100", "--library", "onnx_light")
    assert {schema["kernel"] for schema in data["schemas"]} == {"ai.onnx:Abs", "ai.onnx:Softmax"}
    assert data["trials"] >= 3 and data["speedup"] >= 1


def test_a_kernel_of_one_session_is_tuned_from_python(demo):
    demo.add("Step", lambda size, block: 10 + abs(block - 8))
    kernels, model = list(demo.kernels), chain("Step")
    result = tools.tune(model, kernels=kernels)
    (entry,) = result["schemas"]
    assert (entry["library"], entry["after"]) == ("session", {"block": 8})
    onnx_light.InferenceSession(model, kernels=kernels).run(None, {"v0": np.zeros(16, np.float32)})
    assert demo.calls[-1][2] == {"block": 8}
