"""Whatever happens to a job, its folder holds the old result or the new, and nothing else is harmed."""

import itertools
import os
import shutil
import signal
import subprocess
import sys

import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from small_models import model, save

from onnx_light import OnnxLightError
from onnx_light._tools.batch import local
from onnx_light.batch import score

NEGATE = model("g (int64[N] x) => (int64[N] y) { y = Neg(x) }")


@pytest.fixture
def job(tmp_path, monkeypatch):
    """Scores the values into out/, a part for each."""
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(local, "_ROW_GROUP_BYTES", 1)
    monkeypatch.setattr(local, "_ROW_GROUPS_PER_FILE", 1)

    def job(values, **options):
        pq.write_table(pa.table({"x": values}), "rows.parquet", write_statistics=False)
        score(NEGATE, "rows.parquet", "out", batch_size=1, **options)

    return job


def result(folder="out"):
    table = pq.read_table(folder) if os.path.isdir(folder) else pa.table({})
    return [-value for value in table["y"].to_pylist()] if len(table) else []


def is_tidy(parts):
    names = [f"part-{number:06}.parquet" for number in range(parts)]
    return sorted(os.listdir("out")) == names and not any(os.path.islink(f"out/{name}") for name in names)


def before_each_change(patch, action):
    for function in os.rename, os.replace, os.unlink, os.rmdir, os.link, os.symlink:

        def change(*arguments, real=function, **keywords):
            action()
            return real(*arguments, **keywords)

        patch.setattr(os, function.__name__, change)


RESULTS = [([], [7, 8]), ([1], [7]), ([1, 2, 3], [7, 8]), ([1], [7, 8])]


@pytest.mark.parametrize(("old", "new"), RESULTS)
def test_a_kill_at_any_point_leaves_one_result_and_a_retry_works(job, monkeypatch, old, new):
    if old:
        job(old)
    states = []

    def copy_the_folder():
        states.append(f"state{len(states)}")
        subprocess.run(["cp", "-a", "out", states[-1]], check=True)

    with monkeypatch.context() as patch:
        before_each_change(patch, copy_the_folder)
        job(new, overwrite=True)
    assert {tuple(result(state)) for state in states} == {tuple(old), tuple(new)}
    for state in states:
        shutil.rmtree("out")
        os.rename(state, "out")
        job([5], overwrite=bool(result()))
        assert result() == [5] and is_tidy(1)


@pytest.mark.parametrize("lasting", [False, True])
def test_a_failure_at_any_point_leaves_one_result(job, monkeypatch, lasting):
    old, new = [1, 2, 3], [7, 8]
    for failing in itertools.count():
        job(old, overwrite=True)
        calls = itertools.count()

        def rename(*arguments, real=os.replace, calls=calls, failing=failing):
            call = next(calls)
            if call == failing or (lasting and call > failing):
                raise OSError(5, "Input/output error")
            real(*arguments)

        with monkeypatch.context() as patch:
            patch.setattr(os, "rename", rename)
            patch.setattr(os, "replace", rename)
            try:
                job(new, overwrite=True)
                break
            except OnnxLightError as error:
                assert "Input/output error" in str(error) and result() in (old, new)
    assert failing > 5 and result() == new and is_tidy(2)


def test_a_file_system_without_links(job, monkeypatch):
    def refuse(*_, **__):
        raise PermissionError(1, "Operation not permitted")

    job([1, 2, 3])
    monkeypatch.setattr(os, "symlink", refuse)
    job([7, 8], overwrite=True)
    assert result() == [7, 8] and is_tidy(2)


STOPPED = """
import os, sys, onnx_light
from onnx_light._cli import main

@onnx_light.register_kernel
@onnx_light.kernel("Neg")
def stop(x):
    os.kill(os.getpid(), int(sys.argv[1]))
    return x

main(["batch", "model.onnx", "--data", "rows.parquet", "--output", "out"])
"""


@pytest.mark.parametrize("number", [signal.SIGTERM, signal.SIGKILL])
def test_a_retry_after_a_signal_works(job, tmp_path, number):
    save(NEGATE, tmp_path)
    pq.write_table(pa.table({"x": [1]}), "rows.parquet")
    status = subprocess.run([sys.executable, "-c", STOPPED, str(int(number))]).returncode
    assert (status, os.path.exists("out")) == ((143, False) if number == signal.SIGTERM else (-9, True))
    job([1])
    assert result() == [1] and is_tidy(1)


def test_a_second_job_keeps_out_and_a_late_failure_leaves_nothing(job):
    def intrude(share):
        with pytest.raises(OnnxLightError, match="another job is writing"):
            score(NEGATE, "rows.parquet", "out", overwrite=True)

    with pytest.raises(OnnxLightError, match=r"rows.parquet, rows 2 to 2: column 'x': it has missing values"):
        job([1, 2, None], progress=intrude)
    assert not os.path.exists("out")
    job([1, 2], progress=intrude)
    assert result() == [1, 2] and is_tidy(2)


def test_a_result_is_replaced_only_on_request(job):
    job([1])
    with pytest.raises(OnnxLightError, match="--overwrite"):
        job([2])
    with pytest.raises(OnnxLightError, match="no column 'z'"):
        job([2], overwrite=True, columns={"x": "z"})
    assert result() == [1] and is_tidy(1)
    for output, message in (".", "inside one another"), (__file__, "is a file"):
        with pytest.raises(OnnxLightError, match=message):
            score(NEGATE, "rows.parquet", output, overwrite=True)


@pytest.mark.parametrize("while_it_runs", [False, True])
@pytest.mark.parametrize(
    ("name", "column"),
    [
        ("part-0.parquet", "y"),
        ("part-000001.parquet", "salary"),
        ("part-000007.parquet", "y"),
        (".mine", "y"),
    ],
)
def test_files_of_others_are_kept(job, name, column, while_it_runs):
    def add(*_):
        pq.write_table(pa.table({column: [0]}), f"out/{name}")

    job([1])
    if not while_it_runs:
        add()
    with pytest.raises(OnnxLightError, match=f"holds {name}"):
        job([2], overwrite=True, progress=add)
    assert sorted(os.listdir("out")) == sorted([name, "part-000000.parquet"])


def test_a_result_from_before_parts_were_marked_is_replaced(job):
    os.makedirs("out/.unfinished-12-0123abcd")
    for number in range(2):
        pq.write_table(pa.table({"id": [1], "model_y": [2]}), f"out/part-00000{number}.parquet")
    job([7], overwrite=True)
    assert result() == [7] and is_tidy(1)
