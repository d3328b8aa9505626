"""Trained scikit-learn, LightGBM and XGBoost models, as their converters export them."""

import warnings
from typing import Any

import lightgbm
import numpy as np
import onnxmltools
import skl2onnx
import xgboost
from onnxmltools.convert.common.data_types import FloatTensorType as BoosterInput
from runtime_cases import Arrays, save_case
from skl2onnx.common.data_types import FloatTensorType, StringTensorType
from sklearn import (
    compose,
    decomposition,
    ensemble,
    impute,
    linear_model,
    naive_bayes,
    neighbors,
    neural_network,
    preprocessing,
    svm,
    tree,
)
from sklearn.pipeline import make_pipeline

warnings.simplefilter("ignore")
# Estimators draw from NumPy's global generator.
np.random.seed(0)
ROWS = 400

X = (np.random.randn(2 * ROWS, 6) * [1, 2, 3, 1, 1, 1] + [0, 1, 0, 5, 0, 0]).astype("f")
SIGNAL = X[:, 0] * X[:, 1] + np.sin(X[:, 2]) + X[:, 4] + np.random.randn(2 * ROWS) / 2
TWO = np.where(SIGNAL > 0, 7, 3)
FOUR = np.digitize(SIGNAL, [-1.5, 0, 1.5])
WORDS = np.array(["low", "middling", "high", "très haut"])[FOUR]
HOLES = np.where(np.random.rand(*X.shape) < 0.15, np.nan, X).astype("f")
CODES = np.random.randint(0, 24, 2 * ROWS)
COLOURS = np.array(["red", "green", "blue", "", "gris foncé"], object)[CODES % 5]


def unseen(**inputs: np.ndarray) -> list[Arrays]:
    """Many rows that were not trained on, and one."""
    parts = (slice(ROWS, None), slice(-1, None))
    return [{name: rows[part] for name, rows in inputs.items()} for part in parts]


def scikit(
    name: str, model: Any, y: np.ndarray | None, x: np.ndarray = X, **options: Any
) -> None:
    model.fit(x[:ROWS], None if y is None else y[:ROWS])
    opsets = {"": 21, "ai.onnx.ml": 3}
    exported = skl2onnx.to_onnx(model, x[:1], options=options, target_opset=opsets)
    save_case(f"scikit_{name}", exported, unseen(X=x))


# With ten trees, many rows are ties between classes.
scikit("forest", ensemble.RandomForestClassifier(10), WORDS)
scikit("binary_forest", ensemble.ExtraTreesClassifier(20), TWO)
scikit("regression_forest", ensemble.RandomForestRegressor(40), SIGNAL)
scikit("tree_of_two_targets", tree.DecisionTreeRegressor(), np.c_[SIGNAL, FOUR])
scikit("boosting", ensemble.GradientBoostingClassifier(n_estimators=15), FOUR)
scikit("binary_boosting", ensemble.GradientBoostingClassifier(n_estimators=30), TWO)
scikit(
    "imputed_logistic",
    make_pipeline(
        impute.SimpleImputer(),
        preprocessing.StandardScaler(),
        linear_model.LogisticRegression(),
    ),
    WORDS,
    HOLES,
)
scikit(
    "ridge",
    make_pipeline(
        preprocessing.Normalizer(), decomposition.PCA(4), linear_model.Ridge()
    ),
    SIGNAL,
)
scikit("linear_svm", svm.LinearSVC(), TWO)
scikit("svm", svm.SVC(probability=True), WORDS)
scikit("binary_svm", svm.SVC(kernel="poly"), TWO)
scikit("svm_regressor", svm.SVR(), SIGNAL)
scikit("one_class_svm", svm.OneClassSVM(kernel="sigmoid", gamma=0.01), None)
scikit("neighbours", neighbors.KNeighborsClassifier(), WORDS)
scikit("distances", neighbors.KNeighborsRegressor(), SIGNAL, optim="cdist")
scikit("perceptron", neural_network.MLPClassifier((16,), max_iter=50), WORDS)
scikit("bayes", naive_bayes.GaussianNB(), FOUR, zipmap=False)


def mixed_columns() -> None:
    numbers = make_pipeline(impute.SimpleImputer(), preprocessing.RobustScaler())
    one_hot = preprocessing.OneHotEncoder(handle_unknown="ignore")
    columns = compose.make_column_transformer(
        (numbers, list(range(6))), (one_hot, [6]), (preprocessing.OrdinalEncoder(), [7])
    )
    model = make_pipeline(columns, ensemble.RandomForestClassifier(15, max_depth=6))
    colours = np.c_[COLOURS, COLOURS]
    model.fit(np.c_[HOLES.astype(object), colours][:ROWS], WORDS[:ROWS])
    colours[-3:, 0] = "unheard of"
    types = [
        ("numbers", FloatTensorType([None, 6])),
        ("shade", StringTensorType([None, 1])),
        ("colour", StringTensorType([None, 1])),
    ]
    exported = skl2onnx.convert_sklearn(model, initial_types=types, target_opset=21)
    sets = unseen(numbers=HOLES, shade=colours[:, :1], colour=colours[:, 1:])
    save_case("scikit_mixed_columns", exported, sets)


mixed_columns()


def booster(name: str, model: Any, y: np.ndarray, x: np.ndarray, **fit: Any) -> None:
    model.fit(x[:ROWS], y[:ROWS], **fit)
    is_light = isinstance(model, lightgbm.LGBMModel)
    convert = onnxmltools.convert_lightgbm if is_light else onnxmltools.convert_xgboost
    exported = convert(model, initial_types=[("X", BoosterInput([None, x.shape[1]]))])
    save_case(name, exported, unseen(X=x))


LIGHT: dict[str, Any] = {"n_estimators": 20, "verbose": -1, "n_jobs": 1}
booster("lightgbm", lightgbm.LGBMClassifier(**LIGHT), WORDS, HOLES)
booster("lightgbm_binary", lightgbm.LGBMClassifier(**LIGHT), TWO, HOLES)
booster(
    "lightgbm_categories",
    lightgbm.LGBMRegressor(min_data_per_group=5, cat_smooth=1, **LIGHT),
    SIGNAL + 3 * (CODES % 3),
    np.c_[HOLES, CODES].astype("f"),
    categorical_feature=[6],
)
booster("xgboost", xgboost.XGBClassifier(n_estimators=10, n_jobs=1), FOUR, HOLES)
booster("xgboost_binary", xgboost.XGBClassifier(n_jobs=1), TWO // 7, HOLES)
booster("xgboost_regressor", xgboost.XGBRegressor(n_jobs=1), SIGNAL, HOLES)
