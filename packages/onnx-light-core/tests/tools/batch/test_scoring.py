"""Local scoring. ci/ray_cluster.py covers Ray."""

import pickle
from decimal import Decimal

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from small_models import classifier, command, failure, model, normal, perceptron, save

import onnx_light
from onnx_light import InferenceSession, OnnxLightError
from onnx_light._tools.batch import cluster, dataset, local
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


@pytest.mark.parametrize("rows", [1, 7, 30, 45, 1000])
def test_the_parts_of_a_shard_hold_each_row_once(job, rows):
    (whole,) = dataset.find_shards(job[3])
    tables = [table for part in whole.split(rows) for _, table in part.read(8)]
    assert pa.concat_tables(tables)["id"].to_pylist() == list(range(100))


def test_a_shard_that_keeps_killing_workers_ends_the_job(job):
    class Killed(BaseException):
        pass

    def die(x):
        raise Killed

    job[-1].mkdir()
    session = InferenceSession(perceptron(), kernels=[onnx_light.kernel("Tanh")(die)])
    [shard] = dataset.find_shards(job[3])
    worker = cluster.Worker(pickle.dumps((session, {}, shard.columns)), job[-1], 10)
    item = pa.table({"item": [pickle.dumps((0, shard))]})
    for _ in range(5):
        with pytest.raises(Killed):
            worker(item)
    assert "5 workers died on" in worker(item)["problem"][0]


def test_unreadable_data(job, tmp_path, capsys):
    (tmp_path / "rows.csv").write_text("x\n1\n")
    (tmp_path / "empty").mkdir()
    pq.write_table(pq.read_table(job[3])[:0], tmp_path / "none.parquet")
    messages = {
        "rows.csv": "is a CSV file",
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
    pairs = [list(row.items()) for row in scores]
    assert predictor(pa.table(batch)).to_pydict() == expected | {"scores": pairs}


def identity(element, shape="N"):
    return Predictor(model(f"g ({element}[{shape}] x) => ({element}[{shape}] y) {{ y = Identity(x) }}"))


def tensors(rows, item):
    return pa.fixed_shape_tensor(item, [2]).wrap_array(pa.array(rows, pa.list_(item, 2)))


@pytest.mark.parametrize("as_batch", [pa.table, dict, pd.DataFrame])
def test_decimals_arrive_exactly(as_batch):
    for element, number in ("int64", -1234567890123456789), ("uint64", 2**64 - 1):
        result = identity(element, "N, 1")(as_batch({"x": [[Decimal(number)], [Decimal("7.0")]]}))
        assert [row.tolist() for row in np.asarray(result["y"])] == [[number], [7]]
    assert np.asarray(identity("double")(as_batch({"x": [Decimal("0.3")]}))["y"]).tolist() == [0.3]


def test_python_integers_of_mixed_sizes_arrive_exactly():
    assert identity("uint64")({"x": [2**63 + 1, 1]})["y"].tolist() == [2**63 + 1, 1]


@pytest.mark.parametrize(
    "column",
    [
        pa.array([[1.0, None], [None, None]]),
        tensors([[1.0, None], [None, None]], pa.float32()),
        [[1.0, None], [None, None]],
        np.ma.masked_equal([[1.0, 0], [0, 0]], 0),
    ],
)
def test_a_null_float_is_nan(column):
    result = identity("float", "N, 2")({"x": column})["y"]
    np.testing.assert_array_equal(result, [[1, np.nan], [np.nan, np.nan]])


@pytest.mark.parametrize(
    ("element", "column"),
    [
        ("float", tensors([[1, None]], pa.int32())),
        ("float", tensors([None], pa.float32())),
        ("float", pa.DictionaryArray.from_arrays([0], pa.array([None], pa.int8()))),
        ("float", pa.array([Decimal(1), None])),
        ("float", pd.Series([1, None], dtype="Int64")),
        ("float", pd.Series([1, None], dtype="category")),
        ("string", pd.Series(["a", pd.NA], dtype=object)),
        ("string", pd.Series(["a", np.nan], dtype=object)),
        ("string", np.array([["a", None]], object)),
    ],
)
def test_any_other_null_is_refused(element, column):
    with pytest.raises(OnnxLightError, match="missing values"):
        identity(element, "N, L")({"x": column})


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
        (doubling(element="float"), {"x": [[1, None]]}, "missing values"),
        (doubling(element="float"), {"x": [[1.0], None]}, "missing values"),
        (doubling("N, L, M", "float"), {"x": [[[1.0], None]]}, "missing values"),
        (doubling("N"), {"x": [Decimal("1.00000000000000000001")]}, "holds a decimal"),
        (doubling("N", "int64"), {"x": [Decimal(2**63)]}, "holds a decimal"),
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
