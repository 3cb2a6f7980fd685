"""The scikit-learn estimators."""

import pickle

import numpy as np
import pytest

from cnnrs import CNN, EarlyStopping, Layer, _native, datasets, models, optim

pytest.importorskip("sklearn")
from sklearn.base import clone
from sklearn.model_selection import GridSearchCV, cross_val_score
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import MinMaxScaler
from sklearn.utils.estimator_checks import parametrize_with_checks

from cnnrs.sklearn import CNNClassifier, CNNRegressor


@pytest.fixture(scope="module")
def digits():
    data = datasets.mnist_sample()[1]
    return data.images.reshape(-1, 28, 28), data.labels


@pytest.mark.filterwarnings("ignore:training ended with one class")
@parametrize_with_checks([CNNClassifier(epochs=8, threads=1), CNNRegressor(epochs=8, threads=1)])
def test_the_estimator_checks(estimator, check):
    check(estimator)


def test_rows_and_images_give_the_same_model(digits):
    images, labels = digits
    rows, estimator = images.reshape(len(images), -1), CNNClassifier(epochs=2, random_state=0)
    flat = clone(estimator).fit(rows[::2], labels[::2])
    assert flat.score(rows[1::2], labels[1::2]) > 0.8
    square = estimator.fit(images[::2], labels[::2])
    np.testing.assert_array_equal(flat.predict_proba(rows), square.predict_proba(images))


def test_a_pipeline_is_cross_validated(digits):
    estimator = CNNClassifier(models.lenet5(), epochs=4, random_state=0)
    rows = digits[0].reshape(-1, 784)
    scores = cross_val_score(make_pipeline(MinMaxScaler(), estimator), rows, digits[1], cv=2)
    assert scores.min() > 0.8


def test_a_parallel_search_finds_the_rate_and_shares_the_cores(digits):
    scoring = {"score": "accuracy", "threads": lambda estimator, X, y: estimator.cnn_.threads}
    grid = {"optimizer": [optim.SGD(1e-4), optim.Adam(3e-3)]}
    estimator = CNNClassifier(models.lenet5(), epochs=3, random_state=0)
    search = GridSearchCV(estimator, grid, cv=2, n_jobs=2, scoring=scoring, refit="score")
    assert search.fit(*digits).best_params_ == {"optimizer": optim.Adam(3e-3)}
    assert search.cv_results_["mean_test_threads"].max() <= max(1, _native.available_threads() // 2)


def test_a_pickled_model_takes_the_threads_of_its_new_process(digits, monkeypatch):
    monkeypatch.setenv("OMP_NUM_THREADS", "1")
    estimator = CNNClassifier(models.lenet5(), epochs=1, random_state=0).fit(*digits)
    expected, copy = estimator.predict(digits[0]), pickle.loads(pickle.dumps(estimator))
    assert estimator.cnn_.threads == 1
    monkeypatch.delenv("OMP_NUM_THREADS")
    np.testing.assert_array_equal(copy.predict(digits[0]), expected)
    assert copy.cnn_.threads == _native.available_threads()


def test_the_output_layer_follows_the_labels_which_the_model_keeps(digits, tmp_path):
    names = np.where(digits[1] == 1, "one", np.where(digits[1] == 0, "nought", "more"))
    stopping = EarlyStopping(1)
    estimator = CNNClassifier(models.classic(), epochs=6, early_stopping=stopping, random_state=0)
    estimator.fit(digits[0], names).cnn_.saveModel(tmp_path / "model.cnn")
    assert estimator.cnn_.layers[-1] == Layer.buildOutputLayer(3)
    assert estimator.history_.best_epoch is not None
    saved = CNN.loadModel(tmp_path / "model.cnn")
    np.testing.assert_array_equal(saved.predict(digits[0]), estimator.predict(digits[0]))


@pytest.mark.parametrize("settings", [{"builder": models.lenet5()}, {"input_shape": (28, 28, 1)}])
def test_regression_in_the_targets_units(digits, settings):
    rows = digits[0].reshape(-1, 784)
    targets = np.column_stack([rows.sum(1), rows[:, :392].mean(1) - 1000])
    estimator = CNNRegressor(epochs=3, random_state=0, **settings).fit(rows, targets)
    assert estimator.score(rows, targets) > 0.8


def test_photographs_get_a_network_that_needs_no_pretrained_weights(monkeypatch):
    monkeypatch.setattr("cnnrs.interop.timm.Weights.download", lambda _: pytest.fail("downloaded"))
    labels = np.arange(20) % 2
    photos = np.random.default_rng(0).integers(0, 100, (20, 32, 32, 3), np.uint8)
    photos[labels == 1, :16] += 150
    assert CNNClassifier(epochs=10, random_state=0).fit(photos, labels).score(photos, labels) == 1
