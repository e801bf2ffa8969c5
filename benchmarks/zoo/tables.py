"""scikit-learn estimators."""

from __future__ import annotations

from pathlib import Path
from typing import Any

import numpy as np

from .common import Cases


def digits_classifier(path: Path, estimator: Any, batches: tuple[int, ...]) -> Cases:
    """Fits half of scikit-learn's digits; the cases are rows drawn from the other half."""
    from skl2onnx import to_onnx
    from sklearn.datasets import load_digits

    x, y = load_digits(return_X_y=True)
    x = x.astype(np.float32)
    estimator.fit(x[::2], y[::2])
    model = to_onnx(estimator, x[:1], name=type(estimator).__name__, options={"zipmap": False})
    path.write_bytes(model.SerializeToString())
    random = np.random.RandomState(0)
    return {f"b{n}": {"X": x[1::2][random.randint(len(x) // 2, size=n)]} for n in batches}


def mlp(path: Path) -> Cases:
    from sklearn.neural_network import MLPClassifier
    from sklearn.pipeline import make_pipeline
    from sklearn.preprocessing import StandardScaler

    network = MLPClassifier((128, 64), max_iter=500, random_state=0)
    return digits_classifier(path, make_pipeline(StandardScaler(), network), (1, 1000))


def forest(path: Path) -> Cases:
    from sklearn.ensemble import RandomForestClassifier

    return digits_classifier(path, RandomForestClassifier(100, random_state=0), (1, 10000))


def pipeline(path: Path) -> Cases:
    """Made-up orders: string categories and numbers with gaps in, string labels and a ZipMap out."""
    from skl2onnx import to_onnx
    from skl2onnx.common.data_types import FloatTensorType, StringTensorType
    from sklearn.compose import ColumnTransformer
    from sklearn.impute import SimpleImputer
    from sklearn.linear_model import LogisticRegression
    from sklearn.pipeline import make_pipeline
    from sklearn.preprocessing import OneHotEncoder, StandardScaler

    random = np.random.RandomState(0)
    rows, fitted, measures = 6000, 5000, 12
    levels = {"country": 40, "product": 200, "channel": 5, "payment": 8}
    codes = np.stack([random.randint(count, size=rows) for count in levels.values()], axis=1)
    numbers = random.lognormal(size=(rows, measures)).astype(np.float32)
    scores = np.log(numbers) @ random.randn(measures, 4)
    for column, count in zip(codes.T, levels.values(), strict=True):
        scores += random.randn(count, 4)[column]
    labels = np.array(["kept", "returned", "cancelled", "disputed"])[scores.argmax(axis=1)]
    categories = np.char.add([f"{name}-" for name in levels], codes.astype(str))
    categories[fitted + 7 :: 50, 1] = "unseen"
    numbers[random.rand(rows, measures) < 0.05] = np.nan

    encode = [
        ("categories", OneHotEncoder(handle_unknown="ignore"), list(range(len(levels)))),
        (
            "numbers",
            make_pipeline(SimpleImputer(), StandardScaler()),
            list(range(len(levels), len(levels) + measures)),
        ),
    ]
    estimator = make_pipeline(ColumnTransformer(encode), LogisticRegression(max_iter=500))
    estimator.fit(np.hstack([categories.astype(object), numbers])[:fitted], labels[:fitted])
    inputs = [(name, StringTensorType([None, 1])) for name in levels]
    inputs.append(("numbers", FloatTensorType([None, measures])))
    path.write_bytes(to_onnx(estimator, initial_types=inputs, name="orders").SerializeToString())
    columns = {name: categories[:, [i]] for i, name in enumerate(levels)} | {"numbers": numbers}
    return {f"b{n}": {name: x[fitted : fitted + n] for name, x in columns.items()} for n in (1, 1000)}
