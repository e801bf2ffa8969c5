"""Feature transforms, encoders and maps."""

from functools import partial

import numpy as np
import pytest
from single_node import Map, SingleNode, floats, strings

from onnx_light import DType

ml = partial(SingleNode, "ai.onnx.ml")
X = floats(6, 3) * 4
NUMBERS = [np.float32, np.float64, np.int32, np.int64]
WORDS = strings(["b", "é", "?"], ["", "a", "b"])


@pytest.mark.parametrize("dtype", NUMBERS)
@pytest.mark.parametrize("x", [X, X[0]])
def test_scaler(dtype, x):
    ml("Scaler", [x.astype(dtype)], offset=[1.0, -2.0, 0.1], scale=[0.5, 3.0, -1.0]).matches_onnxruntime()
    ml("Scaler", [x.astype(dtype)], offset=[0.3], scale=[0.7]).matches_onnxruntime()


@pytest.mark.parametrize("dtype", NUMBERS)
@pytest.mark.parametrize("norm", ["MAX", "L1", "L2"])
def test_normalizer(dtype, norm):
    x = np.vstack([X, [0, 0, 0], [-1, -4, -2], [0, -1, -2]]).astype(dtype)
    ml("Normalizer", [x], norm=norm).matches_onnxruntime()
    ml("Normalizer", [x[0]], norm=norm).matches_onnxruntime()


def test_binarizer():
    ml("Binarizer", [X], threshold=float(X[0, 0])).matches_onnxruntime()
    ml("Binarizer", [np.int64([-1, 0, 1])], threshold=-0.5).gives(np.int64([0, 1, 1]))


@pytest.mark.parametrize("imputed", [[7], [7, 8, 9]])
@pytest.mark.parametrize("replaced", [np.nan, 0.0])
def test_imputer(imputed, replaced):
    x = np.float32([[np.nan, 0, 1], [0, 2, np.nan]])
    fill = list(map(float, imputed))
    ml("Imputer", [x], imputed_value_floats=fill, replaced_value_float=replaced).matches_onnxruntime()
    x = np.int64([[-1, 0, 1], [0, 2, -1]])
    ml("Imputer", [x], imputed_value_int64s=imputed, replaced_value_int64=-1).matches_onnxruntime()


@pytest.mark.parametrize("x", [X, X[0], floats(2, 2, 3), WORDS, np.int64([4, 5, 6])])
@pytest.mark.parametrize("indices", [1, [2, 0, 2], [[0], [2]]])
def test_array_feature_extractor(x, indices):
    ml("ArrayFeatureExtractor", [x, np.int64(indices)]).matches_onnxruntime()


@pytest.mark.parametrize("dtype", NUMBERS)
def test_feature_vectorizer(dtype):
    inputs = [x.astype(dtype) for x in (X, X[:, :1], floats(6, 2, 2))]
    ml("FeatureVectorizer", inputs, inputdimensions=[2, 3, 4]).matches_onnxruntime()
    ml("FeatureVectorizer", [inputs[0][0]], inputdimensions=[3]).matches_onnxruntime()


@pytest.mark.parametrize("x", [WORDS, np.int64([[1, 9], [0, -3]])])
def test_two_way_encoders(x):
    default = {"default_int64": 42} if x.dtype == object else {"default_string": "none"}
    ml("CategoryMapper", [x], cats_strings=["a", "b"], cats_int64s=[9, 1], **default).matches_onnxruntime()
    ml("LabelEncoder", [x], classes_strings=["b", "é"], **default).matches_onnxruntime()


LISTS = {
    "strings": (["b", "a", "é"], WORDS),
    "int64s": ([2**60 + 1, -1, 3], np.int64([[3, 2**60], [2**60 + 1, -7]])),
    "floats": ([0.1, -2.0, 0.0], np.float32([0.1, 5, -0.0, -2, np.nan])),
}


@pytest.mark.parametrize("keys", LISTS)
@pytest.mark.parametrize("values", LISTS)
@pytest.mark.parametrize("version", [2, 4])
def test_label_encoder(keys, values, version):
    lists = {f"keys_{keys}": LISTS[keys][0], f"values_{values}": LISTS[values][0]}
    ml("LabelEncoder", [LISTS[keys][1]], version=version, **lists).matches_onnxruntime()


def test_label_encoder_tensors():
    tensors = {"keys_tensor": strings("a", "b"), "values_tensor": np.int16([1, 2])}
    ml("LabelEncoder", [WORDS], version=4, default_tensor=np.int16([9]), **tensors).matches_onnxruntime()


def test_label_encoder_finds_nan_and_the_last_of_equal_keys():
    lists = {"keys_floats": [1.0, np.nan, 1.0], "values_int64s": [1, 2, 3]}
    ml("LabelEncoder", [np.float32([np.nan, 1, 2])], version=4, **lists).gives(np.int64([2, 3, -1]))
    ml("LabelEncoder", [np.float32(np.nan)], version=2, **lists).gives(np.array(2, np.int64))


def test_one_hot_encoder():
    ml("OneHotEncoder", [WORDS], cats_strings=["a", "b", ""]).matches_onnxruntime()
    for dtype in (np.int64, np.float32, np.float64):
        ml("OneHotEncoder", [X.astype(dtype)], cats_int64s=[2, -1, 0]).matches_onnxruntime()


@pytest.mark.parametrize("x", [X, X[0]])
def test_zip_map(x):
    ml("ZipMap", [x], classlabels_strings=["b", "a", "c"]).matches_onnxruntime()
    ml("ZipMap", [x], classlabels_int64s=[5, 1, 3]).matches_onnxruntime()


def test_dict_vectorizer():
    x = Map({"c": 1.5, "a": 2.0, "other": 3.0}, DType.STRING, DType.FLOAT)
    ml("DictVectorizer", [x], string_vocabulary=["a", "b", "c"]).matches_onnxruntime()
    x = Map({4: "four"}, DType.INT64, DType.STRING)
    ml("DictVectorizer", [x], int64_vocabulary=[1, 4]).gives(strings(["", "four"]))
    x = Map({"a": 2**60 + 1}, DType.STRING, DType.INT64)
    ml("DictVectorizer", [x], string_vocabulary=["a", "b"]).gives(np.int64([[2**60 + 1, 0]]))


@pytest.mark.parametrize("cast_to", ["TO_FLOAT", "TO_INT64", "TO_STRING"])
@pytest.mark.parametrize("form", ["DENSE", "SPARSE"])
def test_cast_map(cast_to, form):
    x = Map({3: 2.75, 0: -1.5}, DType.INT64, DType.FLOAT)
    ml("CastMap", [x], cast_to=cast_to, map_form=form, max_map=5).matches_onnxruntime()


def test_cast_map_parses_strings():
    x = Map({1: "12", 0: "-3"}, DType.INT64, DType.STRING)
    ml("CastMap", [x], cast_to="TO_INT64").gives(np.int64([[-3, 12]]))
    ml("CastMap", [x]).gives(np.float32([[-3, 12]]))


def test_bad_inputs():
    ml("Scaler", [X], offset=[1.0, 2.0], scale=[1.0, 2.0]).fails("offset has 2 values")
    ml("Normalizer", [X], norm="L3").fails("norm must be")
    ml("ArrayFeatureExtractor", [X, np.int64([3])]).fails(r"\[0, 2\], got 3")
    ml("OneHotEncoder", [WORDS], cats_strings=["b"], zeros=0).fails("unknown category 'é'")
    ml("LabelEncoder", [X], version=2, keys_floats=[1.0], values_int64s=[1, 2]).fails("as many values")
    ml("ZipMap", [X], classlabels_int64s=[1, 2]).fails("expected 2 features")
    ml("CastMap", [Map({7: 1.0}, DType.INT64, DType.FLOAT)], map_form="SPARSE", max_map=3).fails("keys must")
