"""`onnx-light kernel`: the documented commands as subprocesses, then selection and errors in this process."""

# ruff: noqa: F811  (fixtures are imported)
import dataclasses
import json
import os
import subprocess
import sys

import pytest
from tuning_helpers import GEMM, TASKS, cache_file, command, demo, python  # noqa: F401

import onnx_light
from onnx_light import Parameter, Tuning, Workload

plugin_or_not = pytest.mark.parametrize("disabled", ["", "onnx_light_cpu"], ids=["cpu", "no-cpu"])


def kernel(*arguments, disabled="", **environment):
    return python(
        "-m", "onnx_light", "kernel", *arguments, ONNX_LIGHT_DISABLE_PLUGINS=disabled, **environment
    )


@plugin_or_not
def test_list_is_sorted_and_imports_nothing_heavy(disabled):
    done = kernel("--list", disabled=disabled, PYTHONPROFILEIMPORTTIME="1")
    names = done.stdout.splitlines()
    assert names == sorted(set(names))
    assert {"ai.onnx:Gemm", "ai.onnx:Abs", "ai.onnx:Einsum", "ai.onnx.ml:Scaler"} <= set(names)
    imported = {line.rpartition("|")[2].strip() for line in done.stderr.splitlines()}
    assert "numpy" in imported
    assert not imported & {"onnx", "google.protobuf", "ml_dtypes", "rich", "filelock"}


@plugin_or_not
def test_two_kernels_show_their_schemas(disabled):
    gemm, softmax = kernel("--kernel", "Gemm", "--kernel", "Softmax", disabled=disabled).stdout.split(
        "\nai.onnx:Softmax on CPU\n"
    )
    key = "library=onnx_light device=CPU dtype=FLOAT implementation=portable abi=1\n"
    assert gemm.startswith("ai.onnx:Gemm on CPU\n")
    assert f"{key}    {TASKS}: default=2 active=2\n" in gemm
    assert f"{key}    parallel.minimum_elements: default=32768 active=32768\n" in softmax
    libraries = {found.library for found in onnx_light.registered_kernels()} - {disabled}
    assert ("library=onnx_light_cpu" in gemm) == ("onnx_light_cpu" in libraries)


@plugin_or_not
def test_the_full_key_selects_one_schema(disabled):
    done = kernel(*GEMM, "--library", "onnx_light", "--device", "CPU", "--json", disabled=disabled)
    data = json.loads(done.stdout)
    assert data["selection"] == {
        "library": "onnx_light",
        "device": "CPU",
        "dtype": "FLOAT",
        "implementation": "portable",
    }
    [item] = data["kernels"]
    assert (item["identifier"], item["device"], item["device_name"]) == ("ai.onnx:Gemm", -1, "CPU")
    assert item["tunables"] == [
        {
            "library": "onnx_light",
            "kernel": "ai.onnx:Gemm",
            "implementation": "portable",
            "element_type": 1,
            "device": -1,
            "device_name": "CPU",
            "tuning_abi": 1,
            "calibratable": True,
            "parameter_names": [TASKS],
            "defaults": {TASKS: 2},
            "ranges": {TASKS: [1, 2**40]},
            "active_values": {TASKS: 2},
            "cached_values": None,
            "active_source": "default",
        }
    ]


@plugin_or_not
def test_tune_reports_and_persists(disabled, cache_file):
    done = kernel(*GEMM, "--tune", "--verbose", disabled=disabled)
    [entry] = json.loads(cache_file.read_text())["entries"]
    before, after = done.stdout.split("\nafter:\n")
    assert "250 ms and 64 MiB" in before and f"{TASKS}: default=2 active=2\n" in before
    assert f"cache updated: {cache_file}" in before
    assert f"{TASKS}: default=2 active={entry['values'][TASKS]} (cache)" in after
    assert "calibrating ai.onnx:Gemm" in done.stderr and "calibrating" not in done.stdout


@plugin_or_not
def test_parameter_persists_the_fastest(disabled, cache_file):
    done = kernel(*GEMM, "--tune", "--parameter", f"{TASKS}=default,1,2,4", disabled=disabled)
    rows = [line.split()[1:] for line in done.stdout.splitlines() if line.startswith(TASKS)]
    assert [row[0] for row in rows] == ["2", "1", "4"]
    assert rows[0][3] == "1.00x" and rows[0][4].startswith("baseline")
    [selected] = [row for row in rows if row[-1] == "selected"]
    assert selected[3] == max((row[3] for row in rows), key=lambda speedup: float(speedup.rstrip("x")))
    assert json.loads(cache_file.read_text())["entries"][0]["values"] == {TASKS: int(selected[0])}


@pytest.mark.parametrize(
    "mode", [["--list"], ["--kernel", "Softmax", "--kernel", "Gemm", "--kernel", "Cast"]]
)
def test_json_does_not_depend_on_the_hash_seed(mode, command):
    first, second = (kernel(*mode, "--json", PYTHONHASHSEED=seed).stdout for seed in "12")
    assert first == second == json.dumps(json.loads(first), indent=2, sort_keys=True) + "\n"
    assert len(json.loads(first)["kernels"]) >= 3


@pytest.mark.skipif(sys.platform == "win32", reason="needs a pseudo-terminal")
def test_a_terminal_gets_a_progress_bar():
    import pty

    ours, theirs = pty.openpty()
    arguments = [sys.executable, "-m", "onnx_light", "kernel", *GEMM, "--tune", "--json"]
    environment = os.environ | {"TERM": "xterm"}
    with subprocess.Popen(arguments, stdout=subprocess.PIPE, stderr=theirs, env=environment) as process:
        os.close(theirs)
        drawn = b""
        with open(ours, "rb", buffering=0) as terminal:
            try:
                while piece := terminal.read(4096):
                    drawn += piece
            except OSError:  # Linux's way to say that the other end is closed
                pass
        assert len(json.load(process.stdout)["calibrations"]) == 1
    assert b"ai.onnx:Gemm" in drawn and b"%" in drawn


def test_tune_json_has_its_sections(command, tmp_path, cache_file):
    other = tmp_path / "new" / "other.json"
    sweep = f"{TASKS}=default,4,4,2,1"
    budgets = ["--maximum-duration-ms", "0", "--maximum-memory-mb", "8"]
    done = command("kernel", *GEMM, "--tune", "--parameter", sweep, *budgets, "--cache", other, "--json")
    data = done.json
    assert set(data) == {"selection", "tuning_options", "before", "calibrations", "after"} and not done.err
    assert data["tuning_options"] == {"maximum_duration_ms": 250, "maximum_memory_mb": 8, "parameter": sweep}
    [calibration] = data["calibrations"]
    [comparison] = calibration["comparisons"]
    assert calibration["cache_update"] == {"status": "updated", "path": str(other)}
    assert (comparison["parameter_name"], comparison["baseline_value"]) == (TASKS, 2)
    assert [row["value"] for row in comparison["values"]] == [2, 4, 1]
    chosen = {TASKS: comparison["selected_value"]}
    assert data["before"][0]["tunables"][0]["cached_values"] is None
    assert data["after"][0]["tunables"][0]["cached_values"] == chosen
    assert command("kernel", *GEMM, "--json", "--cache", other).json["kernels"] == data["after"]
    assert command("kernel", *GEMM, "--json").json["kernels"] == data["before"]
    assert not cache_file.exists()


def test_spellings_are_equivalent(command):
    expected = command("kernel", *GEMM, "--library", "onnx_light", "--device", "CPU", "--json").out
    for name, device, dtype in [
        ("ai.onnx:Gemm", "-1", "1"),
        ("AI.ONNX:gemm", "cpu", "float"),
        ("gemm", "Cpu", "float32"),
    ]:
        filters = ["--device", device, "--dtype", dtype, "--impl", "Portable", "--library", "ONNX_Light"]
        assert command("kernel", "--kernel", name, "--kernel", "Gemm", *filters, "--json").out == expected


def test_a_known_value_that_matches_nothing_is_empty(command):
    for device in ("GPU0", "gpu8191", "Undefined", "-2", "7"):
        assert command("kernel", "--list", "--device", device).out == ""
    assert command("kernel", "--kernel", "Gemm", "--device", "GPU3", "--json").json["kernels"] == []
    [item] = command("kernel", "--kernel", "Gemm", "--dtype", "STRING", "--json").json["kernels"]
    assert item["tunables"] == []


def test_fixed_kernels_say_so(command):
    assert command("kernel", "--kernel", "Reshape").out.endswith("  no tunable parameters\n")


def test_the_list_tells_native_kernels_from_python_ones(command, demo):
    demo.add("Step", lambda size, block: 1)
    rows = dict(line.split(maxsplit=1) for line in command("kernel", "--list", "--verbose").out.splitlines())
    assert (rows["ai.onnx:Abs"], rows["demo:Step"]) == ("native, Python", "Python")
    listed = command("kernel", "--list", "--json").json
    assert "demo:Step" in set(listed["python"]) - set(listed["native"])


def test_a_library_may_be_named_as_for_pip_and_an_empty_selection_says_so(command):
    by_package = command("kernel", "--list", "--library", "onnx-light-core")
    assert by_package.out == command("kernel", "--list", "--library", "onnx_light").out
    empty = command("kernel", "--list", "--device", "GPU7")
    assert (empty.out, empty.err) == ("", "onnx-light: no kernel matches this selection\n")


def test_a_python_plugin_is_listed_filtered_and_ranked(command, demo):
    demo.kernels.append(onnx_light.kernel("Abs", "demo")(abs))
    demo.kernels.append(dataclasses.replace(onnx_light.kernel("Abs")(abs), device=3))
    demo.add("Step", lambda size, block: 1)
    assert command("kernel", "--list", "--library", "demo").out == "ai.onnx:Abs:3\ndemo:Abs\ndemo:Step\n"
    assert command("kernel", "--list", "--device", "GPU3", "--json").json["kernels"] == ["ai.onnx:Abs:3"]
    assert "demo:Step" not in command("kernel", "--list", "--library", "onnx_light").out
    items = command("kernel", "--kernel", "Abs", "--json").json["kernels"]
    assert [item["identifier"] for item in items] == ["ai.onnx:Abs", "ai.onnx:Abs:3", "demo:Abs"]
    ranked = [(found["library"], found["implementation"]) for found in items[0]["implementations"]]
    assert ranked[-2:] == [("onnx_light", "portable"), ("onnx_light", "python")]
    assert "has 3: ai.onnx:Abs, " in command("kernel", "--kernel", "Abs", "--tune", status=1).err
    native = command("kernel", "--list", "--library", "onnx_kernels").out.split()
    assert "ai.onnx:Gemm" in native and "ai.onnx.ml:Scaler" not in native


@pytest.mark.parametrize(
    ("arguments", "status", "message"),
    [
        ([], 2, "--list --kernel is required"),
        (["--list", "--kernel", "Gemm"], 2, "not allowed with"),
        (["--list", "--tune"], 2, "--tune needs --kernel"),
        (["--list", "--library", "onnx_lihgt"], 2, "Did you mean 'onnx_light'"),
        (["--list", "--dtype", "flaot"], 2, "Did you mean 'FLOAT'"),
        (["--list", "--dtype", "99"], 2, "no dtype '99'"),
        (["--list", "--impl", "portabel"], 2, "Did you mean 'portable'"),
        (["--list", "--device", "GPU8192"], 2, "GPU0 to GPU8191"),
        (["--list", "--device", "-3"], 2, "no device '-3'"),
        (["--list", "--device", "CPUU"], 2, "Did you mean 'CPU'"),
        (["--kernel", "Gemmm"], 1, "Did you mean 'Gemm'"),
        (["--kernel", "ai.onx:Gemm"], 1, "Did you mean 'ai.onnx:Gemm'"),
        (["--kernel", ""], 1, "no kernel ''"),
        (["--kernel", "Gemm", "--kernel", "Abs", "--tune"], 1, "exactly one kernel"),
        (["--kernel", "Gemm", "--device", "GPU0", "--tune"], 1, "the selection has none"),
        (["--kernel", "Reshape", "--tune"], 1, "no tunable parameters"),
        ([*GEMM, "--tune", "--maximum-duration-ms", "-1"], 2, "from 0 up"),
        ([*GEMM, "--parameter", f"{TASKS}=default,1"], 2, "--parameter needs --tune"),
        ([*GEMM, "--tune", "--parameter", f"{TASKS}=1,default"], 2, "default first"),
        ([*GEMM, "--tune", "--parameter", f"{TASKS}=default,0"], 2, "from 1 up"),
        ([*GEMM, "--tune", "--parameter", f"{TASKS}=default,1.5"], 2, "from 1 up"),
        ([*GEMM, "--tune", "--parameter", f"{TASKS}=default,{2**70}"], 1, "is outside 1 to"),
        ([*GEMM, "--tune", "--parameter", "parallel.minimum_task=default,1"], 1, f"Did you mean '{TASKS}'"),
        (["--kernel", "Gemm", "--tune", "--parameter", f"{TASKS}=default,1"], 1, "exactly one tuning schema"),
        ([*GEMM, "--tune", "--cache", "."], 1, "not a regular file"),
    ],
)
def test_refusals(command, cache_file, arguments, status, message):
    done = command("kernel", *arguments, status=status)
    assert message in done.err and not done.out and not cache_file.exists()


@pytest.mark.parametrize(
    ("declare", "message"),
    [
        (lambda: Parameter("n", 0), "0 is outside 1 to"),
        (lambda: Parameter("n", 2, candidates=[1.5]), "must be integers"),
        (lambda: Parameter("n", 2, maximum=2**63), "64 bits"),
        (lambda: Parameter("a=b", 2), "without '='"),
        (lambda: Workload([64, 64]), "sizes of a workload's input"),
        (lambda: Workload([[-1]]), "negative"),
        (lambda: Workload([[4]], constants=[1]), "has 1 inputs"),
        (lambda: Tuning(Parameter("n", 2)), "a list of onnx_light.Parameter"),
        (lambda: Tuning([Parameter("n", 2)] * 2), "must differ"),
        (lambda: Tuning([Parameter("n", 2)], abi=0), "from 1 up"),
    ],
)
def test_a_bad_declaration_is_refused(declare, message):
    with pytest.raises(onnx_light.OnnxLightError, match=message):
        declare()
