"""Estimators for scikit-learn's pipelines and searches. They need the `sklearn` extra."""

from __future__ import annotations

import os
import threading
from collections.abc import Iterable
from typing import Any, Self

import numpy as np

from cnnrs import _native
from cnnrs._arrays import shaped
from cnnrs._extras import require
from cnnrs.auto import choose
from cnnrs.cnn import CNN
from cnnrs.data import Dataset
from cnnrs.layers import Layer, LayerBuilder
from cnnrs.optim import Optimizer
from cnnrs.training import Augment, EarlyStopping

require("sklearn", "sklearn")

from sklearn.base import BaseEstimator, ClassifierMixin, RegressorMixin  # noqa: E402
from sklearn.utils import check_random_state  # noqa: E402
from sklearn.utils.multiclass import check_classification_targets  # noqa: E402
from sklearn.utils.validation import check_is_fitted, validate_data  # noqa: E402

__all__ = ["CNNClassifier", "CNNRegressor"]

_SETTING_THREADS = threading.Lock()


class _Estimator(BaseEstimator):  # type: ignore[misc]
    def __init__(
        self,
        builder: LayerBuilder | Iterable[Layer] | None = None,
        *,
        input_shape: tuple[int, int, int] | None = None,
        epochs: int | None = None,
        batch_size: int | None = None,
        optimizer: Optimizer | None = None,
        augment: Augment | None = None,
        early_stopping: EarlyStopping | None = None,
        validation_fraction: float = 0.1,
        random_state: Any = None,
        threads: int | None = None,
    ) -> None:
        self.builder = builder
        self.input_shape = input_shape
        self.epochs = epochs
        self.batch_size = batch_size
        self.optimizer = optimizer
        self.augment = augment
        self.early_stopping = early_stopping
        self.validation_fraction = validation_fraction
        self.random_state = random_state
        self.threads = threads

    def _threads(self) -> int:
        """Joblib's and Dask's workers announce their share of the cores as OpenMP's."""
        if self.threads is not None:
            return self.threads
        cores, share = _native.available_threads(), os.environ.get("OMP_NUM_THREADS", "")
        return min(cores, int(share) or cores) if share.isdecimal() else cores

    def _layers(self, outputs: int, classifies: bool) -> list[Layer]:
        """Return the builder's layers, ending in an output layer that fits the targets."""
        layers = list(LayerBuilder(self.builder or ()))
        last = Layer.buildOutputLayer(outputs, activation="softmax" if classifies else "linear")
        if layers and (own := layers[-1].to_dict())["kind"] == "output":
            layers.pop()
            if classifies == (own["activation"] != "linear"):
                is_binary = classifies and (own["outputs"], outputs) == (1, 2)
                last = Layer(own if is_binary else own | {"outputs": outputs})
        return [*layers, last]

    def _train(self, X: np.ndarray, y: np.ndarray, classes: Any, options: dict[str, Any]) -> None:
        if self.input_shape is not None:
            X = shaped(X, tuple(self.input_shape))
        data, regress = Dataset(X, y), classes is None
        # Only the recipe's layers and settings are used, so it must be one that needs no weights.
        recipe = choose(
            data, validation=0, batch_size=self.batch_size, regress=regress, pretrained=False
        )
        layers, optimizer = list(recipe.cnn.layers), self.optimizer
        if self.builder is None:
            optimizer = optimizer or recipe.cnn.optimizer
        else:
            layers = self._layers(y[0].size if regress else len(classes), not regress)
        cnn = CNN(
            layers,
            recipe.cnn.batch_size,
            optimizer=optimizer,
            classes=classes,
            seed=check_random_state(self.random_state).randint(2**31 - 1),
            threads=self._threads(),
        )
        cnn._learner.is_seeded = self.random_state is not None
        self.history_ = cnn.train(
            data,
            recipe.epochs if self.epochs is None else self.epochs,
            validation=self.validation_fraction if self.early_stopping else None,
            augment=self.augment,
            early_stopping=self.early_stopping,
            progress=options.pop("progress", False),
            **options,
        )
        self.cnn_ = cnn

    def _ready(self, X: Any) -> np.ndarray:
        """Check the samples, and give the model the threads of the process that it is now in."""
        check_is_fitted(self, "cnn_")
        with _SETTING_THREADS:
            if self.cnn_.threads != (threads := self._threads()):
                self.cnn_.threads = threads
        return np.asarray(validate_data(self, X, allow_nd=True, reset=False))

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.input_tags.three_d_array = True
        return tags


class CNNClassifier(ClassifierMixin, _Estimator):  # type: ignore[misc]
    """A convolutional classifier with scikit-learn's interface.

    Its samples are flat rows, or images of shape (N, height, width) or (N, height, width,
    channels).

    Args:
        builder: The layers. The output layer is sized to the targets, or added if there is none. By
            default a network is chosen for the data, and trained from scratch.
        input_shape: The (height, width, channels) of flat rows, where there is no builder. By
            default it is worked out from their values.
        epochs: The number of passes over the data. By default it is chosen for the data.
        batch_size: The number of samples in a step. By default it is chosen for the data.
        optimizer: An optimiser from `cnnrs.optim`. By default one is chosen for the network.
        augment: The random changes to make to the training images.
        early_stopping: The rule for ending training early.
        validation_fraction: The share of the samples to hold out, if there is `early_stopping`.
        random_state: The seed of the initial weights and of every later draw, or a `RandomState`.
        threads: The most threads to use. The default is `OMP_NUM_THREADS`, which joblib and Dask
            set to each worker's share, or else every core.

    Attributes:
        cnn_: The trained `CNN`.
        history_: The `History` of its training.
        classes_: The labels, in the order of the columns of `predict_proba`.

    Examples:
        >>> from cnnrs import datasets, models
        >>> from cnnrs.sklearn import CNNClassifier
        >>> train, test = datasets.mnist_sample()
        >>> classifier = CNNClassifier(models.lenet5(), epochs=2, random_state=0)
        >>> classifier.fit(train.images, train.labels).score(test.images, test.labels) > 0.9
        True
    """

    def fit(self, X: Any, y: Any, **options: Any) -> Self:
        """Train a new network.

        Args:
            X: The samples.
            y: One label for each sample.
            **options: Further arguments of `CNN.train`, such as `class_weight="balanced"`.

        Returns:
            The estimator itself.

        Raises:
            ValueError: If there are fewer than two classes, or the samples do not fit the layers.
        """
        X, y = validate_data(self, X, y, allow_nd=True)
        check_classification_targets(y)
        if len(classes := np.unique(y)) < 2:
            raise ValueError(f"y has only one class, {classes[0]}, and a classifier needs two")
        self._train(X, y, classes, options)
        self.classes_ = classes
        return self

    def predict_proba(self, X: Any) -> np.ndarray:
        """Predict the probability of each class.

        Args:
            X: The samples, in the shape that `fit` was given.

        Returns:
            An array of shape (N, classes), in the order of `classes_`.

        Raises:
            ValueError: If the estimator is not fitted, or the samples have another shape or scale.
        """
        X = self._ready(X)
        return np.asarray(self.cnn_.predict_proba(X))

    def predict(self, X: Any) -> np.ndarray:
        """Predict each sample's most probable class.

        Args:
            X: The samples, in the shape that `fit` was given.

        Returns:
            An array of N labels.

        Raises:
            ValueError: If the estimator is not fitted, or the samples have another shape or scale.
        """
        numbers = self.predict_proba(X).argmax(axis=1)
        return np.asarray(self.classes_[numbers])


class CNNRegressor(RegressorMixin, _Estimator):  # type: ignore[misc]
    """A convolutional regressor, on one target or several, with scikit-learn's interface.

    Args:
        builder: As in `CNNClassifier`.
        input_shape: As in `CNNClassifier`.
        epochs: As in `CNNClassifier`.
        batch_size: As in `CNNClassifier`.
        optimizer: As in `CNNClassifier`.
        augment: As in `CNNClassifier`.
        early_stopping: As in `CNNClassifier`.
        validation_fraction: As in `CNNClassifier`.
        random_state: As in `CNNClassifier`.
        threads: As in `CNNClassifier`.

    Attributes:
        cnn_: The trained `CNN`.
        history_: The `History` of its training.
    """

    def fit(self, X: Any, y: Any, **options: Any) -> Self:
        """Train a new network.

        Args:
            X: The samples, as flat rows or as images.
            y: The targets, of shape (N,) or (N, targets), on any scale.
            **options: Further arguments of `CNN.train`, such as `clip_norm=1`.

        Returns:
            The estimator itself.

        Raises:
            ValueError: If the targets are not numbers, or the samples do not fit the layers.
        """
        X, y = validate_data(self, X, y, allow_nd=True, multi_output=True, y_numeric=True)
        self._train(X, y, None, options)
        self._target_shape = y.shape[1:]
        return self

    def predict(self, X: Any) -> np.ndarray:
        """Predict each sample's targets.

        Args:
            X: The samples, in the shape that `fit` was given.

        Returns:
            An array in the units and the shape of the training targets.

        Raises:
            ValueError: If the estimator is not fitted, or the samples have another shape or scale.
        """
        X = self._ready(X)
        return np.asarray(self.cnn_.predict(X), float).reshape(len(X), *self._target_shape)

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.target_tags.multi_output = True
        return tags


def __dir__() -> list[str]:
    return __all__
