import os
import subprocess
import sys

import ml_dtypes
import numpy as np
import onnx
import pytest
from onnx import numpy_helper
from small_models import classifier, command, failure, model, normal, perceptron, save

SUBTRACT = "g (float[N, 2] a, float[N, 2] b) => (float[N, 2] y) { y = Sub(a, b) }"
A, B = np.array([[5, 7]], np.float32), np.array([[1, 2]], np.float32)
DIFFERENCE = "y: shape=[1, 2] dtype=float32 values=[4.0, 5.0]\n"


@pytest.fixture
def subtract(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    np.save("a.npy", A)
    np.save("b.npy", B)
    return save(model(SUBTRACT), tmp_path)


def write_pb(path, array, name=None):
    path.parent.mkdir(exist_ok=True)
    path.write_bytes(numpy_helper.from_array(array, name).SerializeToString())


def test_python_dash_m(subtract):
    done = subprocess.run(
        [sys.executable, "-m", "onnx_light", "run", subtract, "--input", "a=a.npy", "--input", "b=b.npy"],
        capture_output=True,
        text=True,
    )
    assert (done.returncode, done.stdout, done.stderr) == (0, DIFFERENCE, "")


def test_a_file_wins_over_the_archive(subtract, capsys):
    np.savez("both.npz", a=A, b=A)
    assert command(capsys, "run", subtract, "--inputs", "both.npz", "--input", "b=b.npy") == (
        0,
        DIFFERENCE,
        "",
    )


def test_generated_inputs_follow_dim_or_the_given_ones_and_repeat(subtract, capsys):
    assert "shape=[1, 2]" in command(capsys, "run", subtract)[1]
    first, second = (command(capsys, "run", subtract, "--dim", "N=5")[1] for _ in range(2))
    assert first == second and "shape=[5, 2]" in first and first.count(",") == 9 and "...]" in first
    np.save("three.npy", normal(3, 2))
    assert "shape=[3, 2]" in command(capsys, "run", subtract, "--input", "b=three.npy")[1]
    assert "shape=[0, 2] dtype=float32 values=[]" in command(capsys, "run", subtract, "--dim", "N=0")[1]


def test_integers_strings_sequences_and_optionals_are_generated(tmp_path, capsys):
    text = """g (int64[2] i, string[1] s, seq(float[2]) q, optional(float[2]) o)
        => (int64[2] j, string[1] t, int64 n, bool h) {
        j = Neg(i)\n t = Identity(s)\n n = SequenceLength(q)\n h = OptionalHasElement(o) }"""
    assert command(capsys, "run", save(model(text), tmp_path))[1].splitlines() == [
        "j: shape=[2] dtype=int64 values=[-1, -1]",
        "t: shape=[1] dtype=str values=['text']",
        "n: shape=[] dtype=int64 values=[1]",
        "h: shape=[] dtype=bool values=[False]",
    ]


def test_outputs_are_saved_without_pickles(tmp_path, capsys):
    np.save(tmp_path / "x.npy", np.array([[1, 2]], np.float32))
    out = tmp_path / "out.npz"
    command(capsys, "run", save(classifier(), tmp_path), "--input", f"x={tmp_path}/x.npy", "--output", out)
    with np.load(out) as saved:
        assert {name: array.tolist() for name, array in saved.items()} == {
            "label": ["b"],
            "scores.0.keys": ["a", "b"],
            "scores.0.values": [1, 2],
        }
    narrow = model("g (float[1, 2] x) => (bfloat16[1, 2] file) { file = Cast<to = 16>(x) }")
    command(capsys, "run", save(narrow, tmp_path), "--input", f"x={tmp_path}/x.npy", "--output", out)
    with np.load(out) as saved:
        assert (saved["file"].dtype, saved["file"].tolist()) == (np.float32, [[1, 2]])


def test_it_says_which_inputs_it_generated(subtract, capsys):
    assert command(capsys, "run", subtract, "--input", "a=a.npy")[2].endswith(
        "generated, not given: 'b' as float32[1, 2].\n"
    )
    assert "'a', 'b' as float32[1, 2]. The size 1 was assumed for N" in command(capsys, "run", subtract)[2]


@pytest.mark.parametrize("writer", [("run", "--output"), ("profile", "--trace")])
@pytest.mark.parametrize("name", ["model.onnx", "weights.bin", "x.npy", "data/input_0.pb"])
@pytest.mark.parametrize("link", [None, os.symlink, os.link])
def test_a_file_that_is_read_is_never_replaced(tmp_path, capsys, writer, name, link):
    path = save(perceptron(), tmp_path, external=True)
    np.save(tmp_path / "x.npy", normal(1, 16))
    write_pb(tmp_path / "data/input_0.pb", normal(1, 16))
    target, before = tmp_path / name, (tmp_path / name).read_bytes()
    if link:
        link(target, target := tmp_path / "alias")
    inputs = ["--inputs", tmp_path / "data", "--input", f"x={tmp_path}/x.npy"]
    assert "would replace" in failure(capsys, writer[0], path, *inputs, writer[1], target)
    assert target.read_bytes() == before


@pytest.mark.skipif(sys.platform == "win32", reason="needs a named pipe")
def test_a_pipe_stays_a_pipe_and_a_link_a_link(subtract, tmp_path, capsys):
    os.mkfifo("pipe")
    reader = os.open("pipe", os.O_RDONLY | os.O_NONBLOCK)
    assert "special file" in failure(capsys, "run", subtract, "--output", "pipe")
    assert command(capsys, "profile", subtract, "--runs", 1, "--trace", "pipe")[0] == 0
    assert os.read(reader, 14) == b'{"traceEvents"' and (tmp_path / "pipe").is_fifo()
    os.close(reader)
    (tmp_path / "old.npz").touch(0o600)
    os.symlink("old.npz", "link")
    command(capsys, "run", subtract, "--output", "link")
    assert os.path.islink("link") and os.stat("old.npz").st_mode & 0o777 == 0o600
    assert list(np.load("old.npz")) == ["y"]


def test_names_from_the_model_cannot_drive_the_terminal(tmp_path, capsys):
    proto = model("g (float[1] x) => (float[1] y) { y = Neg(x) }")
    proto.graph.output[0].name = proto.graph.node[0].output[0] = proto.graph.node[0].name = "\x1b[2J[bold]"
    for arguments in ["run"], ["explain"], ["profile", "--runs", 1], ["compare", "--all"]:
        status, shown, _ = command(capsys, *arguments, save(proto, tmp_path))
        assert status == 0 and "\x1b" not in shown and r"\x1b[2J[bold]" in shown


def test_onnx_test_data_goes_by_name_or_else_by_number(subtract, tmp_path, capsys):
    write_pb(tmp_path / "named/input_0.pb", B, "b")
    write_pb(tmp_path / "named/input_1.pb", A, "a")
    write_pb(tmp_path / "numbered/input_0.pb", A)
    write_pb(tmp_path / "numbered/input_1.pb", B)
    write_pb(tmp_path / "numbered/output_0.pb", A - B)
    singly = ["--input", "a=numbered/input_0.pb", "--input", "b=numbered/input_1.pb"]
    for arguments in ["--inputs", "named"], ["--inputs", "numbered"], singly:
        assert command(capsys, "run", subtract, *arguments) == (0, DIFFERENCE, "")
    write_pb(tmp_path / "numbered/input_1.pb", B, "a")
    assert "both for the input 'a'" in failure(capsys, "run", subtract, "--inputs", "numbered")


def test_pb_files_hold_sequences_and_narrow_types(tmp_path, capsys):
    text = "g (seq(float[1, 2]) q, bfloat16[1] h) => (int64 n, float[1] f) {"
    path = save(model(text + "n = SequenceLength(q)\n f = Cast<to = 1>(h) }"), tmp_path)
    write_pb(tmp_path / "data/input_1.pb", np.array([1.5], ml_dtypes.bfloat16))
    (tmp_path / "data/input_0.pb").write_bytes(numpy_helper.from_list([A, B, A]).SerializeToString())
    shown = command(capsys, "run", path, "--inputs", tmp_path / "data")[1]
    assert "values=[3]" in shown and "values=[1.5]" in shown


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ("--input a=absent.npy", "cannot read absent.npy"),
        ("--input a=absent.pb", "cannot read absent.pb"),
        ("--input a=pickled.npy", "pickles are never loaded"),
        ("--input a=cut.npy", "not a whole .npy"),
        ("--input a=empty.npy", "not a whole .npy"),
        ("--input a=cut.pb", "cut short"),
        ("--input a=empty.pb", "not a valid ONNX tensor"),
        ("--input a=outside.pb", "another file"),
        ("--input a=both.npz", "--inputs"),
        ("--inputs a.npy", "--input NAME=a.npy"),
        ("--inputs cut.pb", "--input NAME=cut.pb"),
        ("--inputs .", "holds no input_0.pb"),
        ("--input c=a.npy", "no input 'c'"),
        ("--input a=double.npy", "expected float32 of shape [N, 2], got float64"),
        ("--dim n=2", "Did you mean 'N'"),
        ("--dim N=99999999999999999999", "cannot generate input 'a'"),
        ("--output .", "is a folder"),
        ("--output absent/out.npz", "cannot write absent/out.npz"),
        ("--output a.npy/out.npz", "cannot write a.npy/out.npz"),
        ("--library absent", "no library 'absent'"),
        ("--plugin absent", "no session plugin 'absent'"),
    ],
)
def test_bad_input_is_one_line_that_names_the_cause(subtract, tmp_path, capsys, arguments, message):
    np.save("pickled.npy", np.array([None]))
    np.save("double.npy", A.astype(float))
    np.savez("both.npz", a=A, b=B)
    (tmp_path / "cut.npy").write_bytes((tmp_path / "a.npy").read_bytes()[:-3])
    (tmp_path / "cut.pb").write_bytes(numpy_helper.from_array(A).SerializeToString()[:-3])
    for name in "empty.npy", "empty.pb":
        (tmp_path / name).touch()
    outside = onnx.TensorProto(data_type=1, dims=[1, 2], data_location=onnx.TensorProto.EXTERNAL)
    outside.external_data.add(key="location", value="a.npy")
    (tmp_path / "outside.pb").write_bytes(outside.SerializeToString())
    assert message in failure(capsys, "run", subtract, *arguments.split())


@pytest.mark.parametrize(
    "arguments", ["--threads 0", "--dim N", "--dim N=-1", "--input a", "--precision half"]
)
def test_bad_arguments_exit_with_2(subtract, capsys, arguments):
    status, _, errors = command(capsys, "run", subtract, *arguments.split())
    assert status == 2 and arguments.split()[0] in errors.splitlines()[-1]


def test_a_missing_model_is_named(subtract, capsys):
    assert "absent.onnx: No such file" in failure(capsys, "run", "absent.onnx")
