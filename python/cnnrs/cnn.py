"""The model that users hold."""

from __future__ import annotations

import copy
import os
from collections.abc import Callable, Iterable, Mapping
from functools import partial
from pathlib import Path
from typing import Any, Literal, NamedTuple

import numpy as np

from cnnrs import _native
from cnnrs._checks import FilePath, choice, count, file_path, to_json, wrong_type
from cnnrs._judging import Labelled, require_dataset
from cnnrs._labels import declared_classes
from cnnrs._prediction import WithPrediction
from cnnrs._snapshot import Snapshot
from cnnrs._writing import check_output
from cnnrs.data import Dataset
from cnnrs.data.checks import as_array
from cnnrs.layers import Layer, LayerBuilder
from cnnrs.optim import Optimizer
from cnnrs.training import Augment, EarlyStopping, History
from cnnrs.training.learner import Learner
from cnnrs.training.options import ClassWeight
from cnnrs.training.ranks import Ranks
from cnnrs.training.request import Request
from cnnrs.training.run import Run
from cnnrs.training.saved import Saved

Match = Literal["name", "order"]


class LayerTrace(NamedTuple):
    """A layer's output for a batch, and the gradient of the batch's mean loss there."""

    output: np.ndarray
    delta: np.ndarray


def _seed(seed: int | None) -> int:
    return int.from_bytes(os.urandom(7)) if seed is None else count("seed", seed)


def _weights(key: str, values: Any) -> np.ndarray:
    array = as_array(values, f"values of {key}")
    if array.dtype.kind not in "biuf":
        raise TypeError(f"{key} must hold real numbers, not {array.dtype}")
    return np.require(array, np.float32, ["C", "A"])


class CNN(WithPrediction):
    """A network with its weights. It can be pickled, and many threads can predict with it at once.

    Wherever a method takes `data`, a `Dataset` or a bare array does, read against the input
    layer's shape; for prediction, image paths and PIL images do too.

    Args:
        builder: The layers.
        batch_size: Samples in a training step.
        optimizer: By default, AdamW on one cycle, at a rate that suits the network.
        classes: The label of each output. By default they come from the first training set.
        seed: Decides the first weights and every later random draw.
        threads: By default, all the cores that the process may use.
        check_scale: Whether to refuse images on a plainly different scale. It can be set.
    """

    def __init__(
        self,
        builder: LayerBuilder | Iterable[Layer],
        batch_size: int = 50,
        *,
        optimizer: Optimizer | None = None,
        classes: Iterable[Any] | None = None,
        seed: int | None = None,
        threads: int | None = None,
        check_scale: bool = True,
    ) -> None:
        layers = to_json("the layers", [layer.to_dict() for layer in LayerBuilder(builder)])
        is_seeded, seed = seed is not None, _seed(seed)
        snapshot = Snapshot(_native.Model(layers, count("batch_size", batch_size, 1), seed))
        if classes is not None:
            labels = declared_classes(classes, snapshot.structure.class_count)
            snapshot = snapshot.told(classes=labels)
        self._learner, self.check_scale = Learner(snapshot, seed), check_scale
        self._learner.is_seeded = is_seeded
        if optimizer is not None or threads is not None:
            self._learner.configure(optimizer=optimizer, threads=threads)

    def train(
        self,
        data: Dataset,
        epochs: int,
        *,
        validation: Dataset | float | None = None,
        shuffle: bool = True,
        progress: bool | None = None,
        label_smoothing: float = 0.0,
        class_weight: ClassWeight | None = None,
        clip_norm: float | None = None,
        augment: Augment | None = None,
        early_stopping: EarlyStopping | None = None,
        callback: Callable[[CNN, History], object] | None = None,
        checkpoint: FilePath | None = None,
        checkpoint_share: float | None = None,
        resume: bool = False,
        comm: Any = None,
        check_scale: bool = True,
    ) -> History:
        """Train for `epochs` passes over `data`. Ctrl-C stops it and keeps the steps taken.

        A schedule spans one call. Weights, the optimiser's moments and the random stream carry on
        to the next.

        Args:
            validation: Data to measure after each epoch, or a fraction of `data` to hold out.
            shuffle: Whether to draw a new order for each epoch.
            progress: By default, shown on a terminal and in a notebook.
            label_smoothing: The share of each target that is spread over all the classes.
            class_weight: "balanced", a dict by label, or one weight for each class.
            clip_norm: The length to which a longer gradient is cut.
            augment: Random changes to the images.
            early_stopping: When to stop, with the best weights restored. It needs `validation`.
            callback: Called with the model and the history after each epoch; True stops the run.
            checkpoint: A file to replace after each epoch, with all that the run needs to go on.
            checkpoint_share: The share of the time that writing it may take, such as 0.02. Quick
                epochs are then passed over, and the latest is written when the run stops.
            resume: Go on from `checkpoint` if it exists, to the same bits as an unbroken run.
            comm: An mpi4py communicator, whose ranks all make this call and share each batch.
        """
        ranks = Ranks(comm)
        with ranks.failing_together(), self._learner.training() as learner:
            require_dataset("the training data", data)
            if not (callback is None or callable(callback)):
                raise wrong_type("callback", "a function of the model and the history", callback)
            request = Request(
                epochs=epochs,
                validation=validation,
                shuffle=shuffle,
                progress=progress,
                label_smoothing=label_smoothing,
                class_weight=class_weight,
                clip_norm=clip_norm,
                augment=augment,
                early_stopping=early_stopping,
                callback=None if callback is None else partial(callback, self),
                checkpoint=None if checkpoint is None else file_path("checkpoint", checkpoint),
                checkpoint_share=checkpoint_share,
                resume=resume,
                check_scale=check_scale and self.check_scale,
            )
            with ranks.sharing_cores(learner):
                return Run(learner, data, request, ranks).finish()

    def gradients(self, images: Any, labels: Any = None) -> tuple[float, dict[str, np.ndarray]]:
        """Return one training batch's loss and its gradients, keyed like `state_dict`.

        Nothing changes. Frozen layers and running statistics have no gradient.
        """
        with self._learner.held(in_callback=True) as learner:
            batch = Labelled.read(learner.snapshot, images, self.check_scale, labels)
            return learner.trainer.gradients(learner.snapshot.native, batch.images, batch.answers)

    def trace(self, images: Any, labels: Any = None, *, training: bool = True) -> list[LayerTrace]:
        """Return every layer's output and delta for one batch, from the input. Nothing changes.

        Without `training`, batch norm and dropout act as they do in prediction.
        """
        with self._learner.held(in_callback=True) as learner:
            batch = Labelled.read(learner.snapshot, images, self.check_scale, labels)
            native = learner.snapshot.native
            pairs = learner.trainer.trace(native, batch.images, batch.answers, bool(training))
        return [LayerTrace(*pair) for pair in pairs]

    def with_output(
        self, layer: Layer, *, classes: Iterable[Any] | None = None, seed: int | None = None
    ) -> CNN:
        """Return a copy with a new, untrained output layer, in place of any that it has.

        It keeps the other weights, the normalisation and the image preparation. To train the new
        layer alone, set `frozen = range(len(layers) - 1)` on it.
        """
        if not isinstance(layer, Layer) or layer.to_dict()["kind"] != "output":
            raise wrong_type("the new output", "made by Layer.buildOutputLayer", layer)
        snapshot = self._learner.snapshot
        body = [kept for kept in self.layers if kept.to_dict()["kind"] != "output"]
        threads = self._learner.settings.threads
        new = CNN([*body, layer], self.batch_size, classes=classes, seed=seed, threads=threads)
        new.check_scale = self.check_scale
        native = new._learner.snapshot.native.with_body_of(snapshot.native, len(body))
        new._learner.snapshot = new._learner.snapshot.successor(native)
        return new

    def state_dict(self) -> dict[str, np.ndarray]:
        """Return copies of the weights in PyTorch's layouts, keyed like "1.weight" and "1.bias"."""
        return self._learner.snapshot.native.state()

    def load_state_dict(self, state: Mapping[str, Any], *, match: Match = "name") -> None:
        """Replace all the weights, or on an error none.

        `match="order"` takes an equivalent PyTorch model's own dict. Weights without "0.mean" fix
        a normalisation that is not yet fitted at None.
        """
        if not hasattr(state, "items"):
            raise wrong_type("the state", "a dict of arrays, as from state_dict()", state)
        if choice("match", match, Match) == "order":
            from cnnrs.interop.pytorch import state_by_order

            state = state_by_order(self.state_dict(), state)
        arrays = [(str(key), _weights(key, value)) for key, value in state.items()]
        with self._learner.held() as learner:
            latest = learner.snapshot
            learner.snapshot = latest.successor(latest.native.with_state(arrays))
            learner.origin = None

    def saveModel(self, path: FilePath) -> None:
        """Write one safetensors file with all that prediction needs, replacing any atomically."""
        check_output(path := file_path("path", path), "model", self._learner.sources)
        Saved(self._learner.snapshot).write(path)
        self._learner.sources |= {Path(path).absolute()}

    @classmethod
    def loadModel(cls, path: FilePath) -> CNN:
        """Read a model file, or a checkpoint with its optimiser. Loading never runs code."""
        cnn, path = cls.__new__(cls), file_path("path", path)
        cnn._learner, cnn.check_scale = Learner.of(Saved.read(path)), True
        cnn._learner.sources |= {Path(path).absolute()}
        return cnn

    def to_onnx(self, path: FilePath) -> None:
        """Write an ONNX graph from unnormalised (N, C, H, W) float32 to what `forward` returns.

        Maps come out channels first. The metadata holds the classes and the image preparation.
        """
        from cnnrs.interop.onnx_export import export

        check_output(path := file_path("path", path), "binary", self._learner.sources)
        _native.write_atomically(path, export(self._learner.snapshot))

    @classmethod
    def from_onnx(cls, path: FilePath, *, output: str | None = None, **options: Any) -> CNN:
        """Read a plain or residual CNN from ONNX, refusing what it cannot represent exactly.

        If the graph ends in a bare dense layer, `output` says what that gives: "softmax" or
        "sigmoid" for a classifier's logits, or "linear" for numbers. `options` go to `CNN`.
        """
        from cnnrs.interop.onnx_import import read

        return read(cls, file_path("path", path), output, options)

    def __copy__(self) -> CNN:
        # A shallow copy would share the learner, so training one would change the other.
        twin = type(self).__new__(type(self))
        vars(twin).update(vars(self), _learner=copy.deepcopy(self._learner))
        return twin
