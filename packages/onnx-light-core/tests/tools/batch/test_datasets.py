"""What `score` reads, and that carried columns and pandas' index come back as they were."""

import datetime
import uuid
from decimal import Decimal

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.dataset
import pyarrow.parquet as pq
import pytest
from small_models import model

from onnx_light import OnnxLightError
from onnx_light._tools.batch import local
from onnx_light.batch import score

IDENTITY = model("g (double[N] x) => (double[N] y) { y = Identity(x) }")


@pytest.fixture(autouse=True)
def in_a_new_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "data").mkdir()


@pytest.fixture
def write(tmp_path):
    def write(name, **columns):
        path = tmp_path / "data" / f"{name}.parquet"
        path.parent.mkdir(parents=True, exist_ok=True)
        pq.write_table(pa.table(columns), path)

    return write


def scored(proto=IDENTITY, **options):
    score(proto, "data", "out", **options)
    return pq.read_table("out")


def scored_frames(*frames, **options):
    for number, frame in enumerate(frames):
        frame.to_parquet(f"data/{number}.parquet")
    score(IDENTITY, "data", "out", batch_size=2, **options)
    return pd.read_parquet("out")


def test_files_are_read_in_natural_order_through_links_and_without_hidden_ones(write, tmp_path):
    for number, name in enumerate(["a2/part.2", "a2/part.10", "a10/0", "../elsewhere/0"]):
        write(name, x=[number])
    for name in "_temporary/0", ".0":
        write(name, x=[-1])
    write("empty", x=pa.array([], pa.string()))
    (tmp_path / "data/_SUCCESS").touch()
    (tmp_path / "data/b").symlink_to("../elsewhere")
    assert scored().to_pydict() == {"y": [0, 1, 2, 3]}
    with pytest.raises(OnnxLightError, match="inside one another"):
        score(IDENTITY, "data", "elsewhere", overwrite=True)
    (tmp_path / "elsewhere/again").symlink_to(".")
    with pytest.raises(OnnxLightError, match="leads back"):
        score(IDENTITY, "data", "other")


def test_partitions_become_columns(write):
    write("x=10/zip=007/day=b%2F/0", id=[1])
    write("x=2/zip=10/day=__HIVE_DEFAULT_PARTITION__/0", id=[0])
    assert scored(keep_inputs=True).to_pydict() == {
        "id": [0, 1],
        "x": [2, 10],
        "zip": ["10", "007"],
        "day": [None, "b/"],
        "y": [2, 10],
    }


def test_a_fed_column_of_integers_may_be_all_nan_in_one_file(write):
    write(0, x=[1])
    write(1, x=pa.array([None], pa.float64()))
    np.testing.assert_array_equal(scored()["y"], [1, np.nan])


def test_files_may_differ_in_their_columns(write):
    write(0, x=[None], note=pa.array([None], pa.float64()), size=pa.array([1], pa.int8()))
    write(1, size=[2**40], note=pa.array(["a"]).dictionary_encode(), x=[1.5], late=[[1]])
    write(2, note=["b"], late=[[]])
    result = scored()
    np.testing.assert_array_equal(result["y"], [np.nan, 1.5, np.nan])
    assert result.drop_columns("y").to_pydict() == {
        "note": [None, "a", "b"],
        "size": [1, 2**40, None],
        "late": [None, [1], []],
    }


@pytest.mark.parametrize(("first", "second"), [(7, "007"), (True, 2), (0.5, 2**53 + 1), (1, [1])])
def test_a_value_that_the_common_type_would_change_is_refused(write, first, second):
    write(0, x=[0], id=[first])
    write(1, x=[0], id=[second])
    with pytest.raises(OnnxLightError, match=r"1\.parquet: the column 'id' is"):
        scored()


UUID = pa.uuid() if hasattr(pa, "uuid") else pa.binary(16)  # The type came with pyarrow 18.


def test_carried_columns_keep_their_types_and_metadata(write):
    moment = datetime.datetime(2020, 1, 2, tzinfo=datetime.UTC)
    columns = {
        "price": pa.array([Decimal("12345678901234567890.12"), None]),
        "when": pa.array([moment, None], pa.timestamp("ns", "Asia/Tokyo")),
        "key": pa.array([uuid.uuid4().bytes, None], UUID),
        "image": pa.FixedShapeTensorArray.from_numpy_ndarray(np.ones((2, 2, 3))),
        "a.b": pa.array([{"c": [1]}, None]),
        "pairs": pa.array([[("k", 1)], []], pa.map_(pa.string(), pa.int8())),
    }
    field = pa.field("id", pa.uint64(), nullable=False, metadata={"unit": "m"})
    table = pa.table({"x": [1, 2], **columns}).append_column(field, pa.array([2**64 - 1, 0], field.type))
    pq.write_table(table, "data/0.parquet")
    result = scored(batch_size=1).drop_columns("y")
    assert result.equals(pq.read_table("data").drop_columns("x"))
    assert result.field("id").metadata[b"unit"] == b"m"


@pytest.mark.parametrize("files", [1, 2])
@pytest.mark.parametrize(
    "index",
    [
        pd.RangeIndex(6),
        pd.RangeIndex(6, name="id"),
        pd.RangeIndex(20, 2, -3),
        pd.RangeIndex(1, 7, name="count"),
        pd.Index([0, 1, 2, 9, 4, 7]),
        pd.Index([1, 2, 3, 9, 4, 7], name="id"),
        pd.CategoricalIndex(list("abcabc"), name="kind"),
        pd.date_range("2020", periods=6, tz="Europe/Paris"),
        pd.MultiIndex.from_product([["a", "b"], [1, 2, 3]], names=["group", None]),
    ],
    ids=range(9),
)
def test_a_data_frame_comes_back_as_it_was(index, files):
    columns = {
        "x": np.arange(6.0),
        "count": pd.array([1, None, 2**60 + 1] * 2, "Int64"),
        "month": pd.period_range("2020-01", periods=6, freq="M"),
        "size": pd.Categorical(["S", "L", None] * 2, ["S", "M", "L"], ordered=True),
    }
    frame = pd.DataFrame(columns, index=index)
    frames = [frame] if files == 1 else [frame.iloc[:3], frame.iloc[3:]]
    if files == 2 and index.dtype == np.int64:  # pandas stores consecutive numbers as a range.
        step = index[1] - index[0]
        frames[0].index = pd.RangeIndex(index[0], index[2] + step, step, name=index.name)
    expected = frame.drop(columns="x").assign(y=frame["x"])
    pd.testing.assert_frame_equal(scored_frames(*frames), expected, check_freq=False)


def test_a_default_index_adds_no_column():
    frame = pd.DataFrame({"x": [1.0, 2.0]})
    assert list(scored_frames(frame, frame).index) == [0, 1, 2, 3]
    assert pq.read_table("out").column_names == ["y"]


def test_a_range_is_shared_out_among_the_files_of_one_table():
    table = pa.Table.from_pandas(pd.DataFrame({"x": np.arange(12.0)}, pd.RangeIndex(5, 17, name="id")))
    pyarrow.dataset.write_dataset(table, "data", format="parquet", max_rows_per_file=1, max_rows_per_group=1)
    assert scored().to_pandas()["y"].to_dict() == {5 + row: row for row in range(12)}


@pytest.mark.parametrize("name", [None, "id"])
def test_a_partitioned_range_is_as_pandas_reads_it(name):
    frame = pd.DataFrame({"x": [1.0, 2.0, 3.0], "day": [10, 10, 2]}, pd.RangeIndex(3, name=name))
    frame.to_parquet("data", partition_cols=["day"])
    result = scored()
    assert ("id" in result.column_names) == bool(name)
    if name:
        assert result.to_pandas()["y"].to_dict() == pd.read_parquet("data")["x"].to_dict()


def test_an_index_that_feeds_an_input_is_kept_and_labels_may_be_numbers():
    result = scored_frames(pd.DataFrame({0: [7, 8]}, pd.RangeIndex(3, 5, name="x")))
    assert result.to_dict() == {"0": {3: 7, 4: 8}, "y": {3: 3, 4: 4}}


@pytest.mark.parametrize("nested", [False, True])
@pytest.mark.parametrize("sizes", [(100, 100, 100), (100, 300)])
def test_categoricals_of_several_files_can_be_read(write, sizes, nested):
    expected = []
    for number, size in enumerate(sizes):
        names = [f"{number}-{code}" for code in range(size)]
        shops = pa.array(pd.Categorical(names))
        write(
            number, x=np.ones(size), shop=pa.StructArray.from_arrays([shops], ["name"]) if nested else shops
        )
        expected += [{"name": name} for name in names] if nested else names
    assert list(scored(batch_size=64).to_pandas()["shop"]) == expected


def test_a_large_categorical_keeps_its_order_and_its_size(tmp_path, monkeypatch):
    monkeypatch.setattr(local, "_ROW_GROUP_BYTES", 1 << 16)
    random = np.random.default_rng(0)
    names = [random.bytes(8).hex() for _ in range(20_000)]
    users = pd.Categorical.from_codes(random.integers(0, len(names), 30_000), names, ordered=True)
    pd.DataFrame({"x": 1.0, "user": users}).to_parquet("data/0.parquet")
    pd.testing.assert_extension_array_equal(scored().to_pandas()["user"].array, users)
    written = sum(path.stat().st_size for path in (tmp_path / "out").iterdir())
    assert written < 3 * (tmp_path / "data/0.parquet").stat().st_size


@pytest.mark.parametrize(
    ("good", "bad"),
    [([[1], []], [[2], [None]]), ([[1.0], [None]], [[2.0], None]), ([1, 2], [3, None]), ([1, 2], [None] * 2)],
)
def test_a_null_that_the_statistics_show_is_refused_before_any_row_is_scored(write, good, bad):
    write(0, x=good)
    write(1, x=bad)
    proto, shares = model("g (double[N, L] x) => (double[N, L] y) { y = Identity(x) }"), []
    with pytest.raises(OnnxLightError, match=r"1.parquet, rows 0 to .: column 'x': it has missing values"):
        scored(proto, progress=shares.append)
    assert not shares
