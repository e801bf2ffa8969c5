"""Local scoring. ci/ray_cluster.py covers Ray."""

import pickle

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from small_models import classifier, command, failure, model, normal, perceptron, save

import onnx_light
from onnx_light import InferenceSession, OnnxLightError
from onnx_light._tools.batch import cluster, files, local
from onnx_light.batch import Predictor, score

ROWS = normal(100, 16)
DOUBLE = "g (int32[N, L] x) => (int32[N, L] y) { y = Add(x, x) }"


def doubling(shape="N, L", element="int32"):
    return model(DOUBLE.replace("N, L", shape).replace("int32", element))


@pytest.fixture
def job(tmp_path):
    table = pa.table({"id": range(100), "x": list(ROWS), "note": [None, "b"] * 50})
    pq.write_table(table, tmp_path / "rows.parquet", row_group_size=30)
    model_path = save(perceptron(), tmp_path)
    return "batch", model_path, "--data", tmp_path / "rows.parquet", "--output", tmp_path / "out"


def contents(folder):
    return {path.name: path.read_bytes() for path in folder.iterdir()}


def test_rows_are_scored_in_order_and_other_columns_carried(job, capsys, monkeypatch):
    monkeypatch.setattr(local, "_ROW_GROUP_BYTES", 1)
    status, shown, _ = command(capsys, *job, "--batch-size", 3)
    assert status == 0 and "Scored 100 rows" in shown
    assert sorted(contents(job[-1])) == [f"part-00000{number}.parquet" for number in range(3)]
    result = pq.read_table(job[-1]).to_pydict()
    assert (list(result), result["id"], result["note"]) == (
        ["id", "note", "y"],
        [*range(100)],
        [None, "b"] * 50,
    )
    np.testing.assert_allclose(
        result["y"], InferenceSession(perceptron()).run(None, {"x": ROWS})[0], rtol=1e-5
    )


def test_memory_does_not_grow_with_one_huge_row_group(tmp_path):
    values = np.random.default_rng(0).random(32 << 20, np.float32)
    table = pa.table({"x": pa.FixedSizeListArray.from_arrays(values, 256)})
    pq.write_table(table, tmp_path / "rows.parquet", compression="none", use_dictionary=False)
    assert pq.read_metadata(tmp_path / "rows.parquet").num_row_groups == 1
    proto = model("g (float[N, 256] x) => (float[N, 1] y) { y = ReduceMax(x, axes) }", axes=np.array([1]))
    before, held = pa.total_allocated_bytes(), []
    watch = {"progress": lambda _: held.append(pa.total_allocated_bytes() - before), "batch_size": 1024}
    assert score(proto, tmp_path / "rows.parquet", tmp_path / "out", **watch) == len(table)
    assert max(held) < values.nbytes / 8


def test_output_is_replaced_only_on_request_and_only_by_a_whole_result(job, tmp_path, capsys):
    command(capsys, *job)
    (job[-1] / "part-000001.parquet").write_bytes(b"older")
    before = contents(job[-1])
    assert "--overwrite" in failure(capsys, *job)
    assert "no column 'z'" in failure(capsys, *job, "--overwrite", "--column", "x=z")
    assert contents(job[-1]) == before
    assert command(capsys, *job, "--overwrite", "--keep-inputs", "--prefix", "p_")[0] == 0
    assert list(contents(job[-1])) == ["part-000000.parquet"]
    assert pq.read_table(job[-1]).column_names == ["id", "x", "note", "p_y"]
    (job[-1] / "thesis.txt").touch()
    assert "holds thesis.txt" in failure(capsys, *job, "--overwrite")
    assert "inside one another" in failure(capsys, *job[:-1], tmp_path, "--overwrite")
    assert "is a file" in failure(capsys, *job[:-1], job[1], "--overwrite")


def test_a_second_job_keeps_out_and_a_late_failure_leaves_nothing(tmp_path):
    data, out = tmp_path / "rows.parquet", tmp_path / "out"
    pq.write_table(pa.table({"x": [[1]] * 9 + [None]}), data, row_group_size=4)

    def intrude(share):
        with pytest.raises(OnnxLightError, match="another job is writing"):
            score(doubling(), data, out, overwrite=True)

    with pytest.raises(OnnxLightError, match=r"rows.parquet, rows 8 to 9: column 'x': it has missing values"):
        score(doubling(), data, out, batch_size=4, progress=intrude)
    assert not out.exists()


def test_a_partitioned_folder(tmp_path):
    for name, rows in {"day=b%2F/1": [3], "day=a/2": [2], "day=a/1": [0, 1], "day=a/3": []}.items():
        (tmp_path / "data" / name).parent.mkdir(parents=True, exist_ok=True)
        pq.write_table(pa.table({"x": pa.array(rows, pa.int64())}), tmp_path / "data" / f"{name}.parquet")
    (tmp_path / "data/_SUCCESS").touch()
    score(doubling("N"), tmp_path / "data", tmp_path / "out")
    assert pq.read_table(tmp_path / "out").to_pydict() == {"day": ["a", "a", "a", "b/"], "y": [0, 2, 4, 6]}
    pq.write_table(pa.table({"x": [1.5]}), tmp_path / "data/day=a/4.parquet")
    with pytest.raises(OnnxLightError, match=r"differ in the columns \['x'\]"):
        score(doubling("N"), tmp_path / "data", tmp_path / "again")


@pytest.mark.parametrize("rows", [1, 7, 30, 45, 1000])
def test_the_parts_of_a_shard_hold_each_row_once(job, rows):
    (whole,) = files.find_shards(job[3])
    tables = [table for part in whole.split(rows) for table in part.read(8)]
    assert pa.concat_tables(tables)["id"].to_pylist() == list(range(100))


def test_a_shard_that_keeps_killing_workers_ends_the_job(job):
    class Killed(BaseException):
        pass

    def die(x):
        raise Killed

    job[-1].mkdir()
    predictor = Predictor(perceptron(), kernels=[onnx_light.kernel("Tanh")(die)])
    worker = cluster._Worker(pickle.dumps(predictor), job[-1], 10)
    item = pa.table({"item": [pickle.dumps((0, files.find_shards(job[3])[0]))]})
    for _ in range(5):
        with pytest.raises(Killed):
            worker(item)
    assert "5 workers died on" in worker(item)["problem"][0]


def test_unreadable_data(job, tmp_path, capsys):
    (tmp_path / "rows.csv").write_text("x\n1\n")
    (tmp_path / "empty").mkdir()
    pq.write_table(pq.read_table(job[3])[:0], tmp_path / "none.parquet")
    messages = {
        "rows.csv": "as Parquet",
        "absent": "no file",
        "empty": "no Parquet",
        "none.parquet": "no rows",
    }
    for name, message in messages.items():
        assert message in failure(capsys, *job, "--data", tmp_path / name)
    assert "mounted file system" in failure(capsys, *job, "--data", "s3://bucket/rows")
    assert "workers are Ray's" in failure(capsys, *job, "--workers", 2)


RAGGED = [[1, 2], [3], [4, 5], [], [6], [7, 8]]


@pytest.mark.parametrize("rows", ["N", "1", "2", "4"])
def test_rows_of_different_lengths_and_fixed_batches_keep_their_order(rows):
    predictor = pickle.loads(pickle.dumps(Predictor(doubling(f"{rows}, L"))))
    expected = [[2 * item for item in row] for row in RAGGED]
    assert predictor(pa.table({"x": RAGGED})).to_pydict() == {"y": expected}
    assert [row.tolist() for row in predictor({"x": RAGGED})["y"]] == expected


@pytest.mark.parametrize(
    ("shape", "column", "expected"),
    [
        ("N, 1", pa.array([1, 2]), [[2], [4]]),
        ("N, L", pa.array([True, False]), [[2], [0]]),
        ("N", pa.array([[1.0], [2.0]]), [2, 4]),
        ("N", pa.array([5, 5]).dictionary_encode(), [10, 10]),
        ("N, 2, 1", pa.array([[1, 2], [3, 4]], pa.list_(pa.int8(), 2)), [[[2], [4]], [[6], [8]]]),
        ("N, L, 2", pa.array([[[1, 2]], [[3, 4], [5, 6]]]), [[[2, 4]], [[6, 8], [10, 12]]]),
        ("N, 1, L", pa.FixedShapeTensorArray.from_numpy_ndarray(np.array([[[1, 2]]])), [[[2, 4]]]),
        ("N, L", pa.chunked_array([pa.array([[9], [1]])[1:], pa.array([[2]])]), [[2], [4]]),
        ("N, L", pa.array([[9], [1], [2]], pa.large_list(pa.int64()))[1:], [[2], [4]]),
    ],
)
def test_forms_of_a_column(shape, column, expected):
    assert Predictor(doubling(shape))(pa.table({"x": column}))["y"].to_pylist() == expected


def test_columns_side_by_side_labels_and_maps():
    predictor = Predictor(classifier(), columns={"x": ["u", "v"]})
    batch = {"v": np.array([2, 0]), "u": np.array([1.0, 3.0]), "id": np.array([7, 8])}
    scores = [{"a": 1, "b": 2}, {"a": 3, "b": 0}]
    expected = {"id": [7, 8], "label": ["b", "a"], "scores": scores}
    assert {name: column.tolist() for name, column in predictor(batch).items()} == expected
    assert predictor(pa.table(batch)).to_pydict(maps_as_pydicts="strict") == expected


def test_text_and_custom_kernels():
    proto = model("g (string[N] x) => (int64[N] y) { y = my.domain.Length(x) }")
    length = onnx_light.kernel("Length", "my.domain")(lambda x: np.array([len(item) for item in x]))
    predictor = Predictor(proto, kernels=[length])
    assert predictor(pa.table({"x": ["né", ""]}))["y"].to_pylist() == [2, 0]
    assert predictor({"x": ["né", ""]})["y"].tolist() == [2, 0]


@pytest.mark.parametrize("as_table", [pa.table, dict])
@pytest.mark.parametrize(
    ("proto", "batch", "message"),
    [
        (doubling(), {"x": [[1.5]]}, "holds 1.5, which the input's type int32 cannot"),
        (doubling(), {"x": [[2**31]]}, "holds 2147483648"),
        (doubling(element="uint64"), {"x": [[-1]]}, "holds -1"),
        (doubling(element="float"), {"x": [[1e39]]}, r"holds 1e\+39"),
        (doubling(), {"x": [["1"]]}, "holds text, and the input takes int32"),
        (doubling(element="float"), {"x": [[1.0, None]]}, "missing values"),
        (doubling("N, L, M"), {"x": [[[1], [2, 3]]]}, "uneven lengths"),
        (doubling("N, 3"), {"x": [[1, 2]]}, r"a row has the shape \[2\], and the input takes \[3\]"),
        (doubling(), {"X": [[1]]}, "no column 'x'.*Did you mean 'X'"),
        (doubling(), {"x": [[1]], "y": [0]}, "would replace the column 'y'"),
        (
            model("g (float[N] x) => (float y) { y = ReduceSum<keepdims = 0>(x) }"),
            {"x": [1]},
            "output 'y' has",
        ),
        (model("g (float x) => (float y) { y = Neg(x) }"), {"x": [1]}, "'x' is a scalar"),
    ],
)
def test_what_does_not_fit_is_refused(proto, batch, message, as_table):
    with pytest.raises(OnnxLightError, match=message):
        Predictor(proto)(as_table(batch))
