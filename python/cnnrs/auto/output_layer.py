"""Reads and writes a model's output layer: its inputs, its weights and its targets."""

from __future__ import annotations

import numpy as np

from cnnrs._model.inputs import read_images
from cnnrs._model.labelled import Labelled
from cnnrs._model.snapshot import Snapshot
from cnnrs.auto.blas import one_blas_thread
from cnnrs.cnn import CNN
from cnnrs.data import Dataset


def output_weights(cnn: CNN) -> tuple[np.ndarray, np.ndarray]:
    """Return the output layer's weight and bias."""
    state, last = cnn.state_dict(), len(cnn.layers) - 1
    return state[f"{last}.weight"], state[f"{last}.bias"]


def set_output_weights(
    cnn: CNN, weight: np.ndarray, bias: np.ndarray, body: Snapshot | None = None
) -> None:
    """Replace them, and perhaps the other weights with those of an earlier snapshot.

    Unlike `load_state_dict`, this counts as training, so that the run's checkpoint still fits.
    """
    state, last = (body or cnn._learner.snapshot).native.state(), len(cnn.layers) - 1
    for key, array in ((f"{last}.weight", weight), (f"{last}.bias", bias)):
        state[key] = np.ascontiguousarray(array, np.float32)
    with cnn._learner.held() as learner:
        learner.snapshot = learner.snapshot.with_state(state)


def features_and_targets(snapshot: Snapshot, data: Dataset) -> tuple[np.ndarray, np.ndarray]:
    """Return a row for each sample of what the output layer reads, and one of its targets.

    A class becomes a one-hot row, and values are in the network's units.
    """
    samples, snapshot = Labelled.of(snapshot, read_images(snapshot, data), data.labels, False)
    task, [read] = snapshot.task, snapshot.structure.nodes[-1]["inputs"]
    features = samples.features(snapshot, read).images[0]
    if task.name == "classes":
        targets = samples.targets[:, None] == np.arange(task.count)
    else:
        targets = task.in_network_units(samples.targets)
    # A dense layer reads maps in PyTorch's order.
    rows = np.moveaxis(features, 3, 1).reshape(len(data), -1)
    return rows, targets.reshape(len(data), -1).astype(np.float32)


def outputs_and_targets(cnn: CNN, data: Dataset) -> tuple[np.ndarray, np.ndarray]:
    """Return the outputs before their activation, and the targets as above."""
    features, targets = features_and_targets(cnn._learner.snapshot, data)
    return linear(features, *output_weights(cnn)), targets


@one_blas_thread()
def linear(features: np.ndarray, weight: np.ndarray, bias: np.ndarray) -> np.ndarray:
    """Return an output layer's values before their activation."""
    return np.asarray(features @ weight.T + bias)
