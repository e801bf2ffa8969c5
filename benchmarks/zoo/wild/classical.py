"""Models from scikit-learn and LightGBM, as their converters write them by default."""

from __future__ import annotations

import string
from pathlib import Path
from typing import Any

import numpy as np

from ..common import Cases
from ..text import SENTENCES

_HELD_OUT = 32


def _synthetic_texts(count: int, classes: int) -> tuple[list[str], Any]:
    """Each text has 35 made-up words with Zipf's frequencies, and five from the sentence of its class."""
    random, letters = np.random.default_rng(0), list(string.ascii_lowercase)
    vocabulary = ["".join(random.choice(letters, length)) for length in random.integers(3, 9, 5000)]
    labels, texts = random.integers(classes, size=count), []
    for label in labels:
        common = [vocabulary[rank % len(vocabulary)] for rank in random.zipf(1.2, 35)]
        texts.append(" ".join([*common, *random.choice(SENTENCES[label].split(), 5)]))
    return texts, labels


def tfidf(path: Path) -> Cases:
    import skl2onnx
    from sklearn import feature_extraction, linear_model, pipeline

    texts, labels = _synthetic_texts(2000, classes=4)
    counter = feature_extraction.text.TfidfVectorizer(max_features=5000, ngram_range=(1, 2))
    fitted = pipeline.make_pipeline(counter, linear_model.LogisticRegression()).fit(texts, labels)
    column = skl2onnx.common.data_types.StringTensorType([None, 1])
    model = skl2onnx.convert_sklearn(
        fitted, "tfidf", [("text", column)], options={id(counter): {"locale": "C"}}
    )
    path.write_bytes(model.SerializeToString())
    return {"b32": {"text": np.array(texts[:_HELD_OUT]).reshape(-1, 1)}}


def knn(path: Path) -> Cases:
    """skl2onnx computes the distances in a Scan over the training rows."""
    import skl2onnx
    from sklearn import datasets, neighbors, pipeline, preprocessing

    tumours = datasets.load_breast_cancer()
    rows = tumours.data.astype(np.float32)
    classifier = pipeline.make_pipeline(preprocessing.StandardScaler(), neighbors.KNeighborsClassifier())
    classifier.fit(rows[_HELD_OUT:], tumours.target[_HELD_OUT:])
    path.write_bytes(skl2onnx.to_onnx(classifier, rows[:1], "knn").SerializeToString())
    return {"b32": {"X": rows[:_HELD_OUT]}}


def lightgbm(path: Path) -> Cases:
    import onnxmltools
    from lightgbm import LGBMClassifier
    from sklearn import datasets

    features, held_out = 40, 1000
    rows, labels = datasets.make_classification(6000, features, n_informative=20, random_state=0)
    rows = rows.astype(np.float32)
    booster = LGBMClassifier(n_estimators=200, random_state=0, verbose=-1).fit(
        rows[held_out:], labels[held_out:]
    )
    table = onnxmltools.convert.common.data_types.FloatTensorType([None, features])
    path.write_bytes(onnxmltools.convert_lightgbm(booster, "booster", [("X", table)]).SerializeToString())
    return {"b1": {"X": rows[:1]}, "b1000": {"X": rows[:held_out]}}
