"""The model that users hold."""

from __future__ import annotations

import os
import threading
from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import contextmanager
from typing import Any, Literal, NamedTuple

import numpy as np

from cnnrs import _native
from cnnrs._checks import count, to_json
from cnnrs._judging import Labelled, judge
from cnnrs._labels import declared_classes
from cnnrs._snapshot import Snapshot, probabilities
from cnnrs._summary import Summary, layer_table
from cnnrs._tables import Printable, Table
from cnnrs._writing import csv_text
from cnnrs.data import Dataset, Preparation, prepare_images
from cnnrs.data.labels import Label
from cnnrs.errors import BusyError
from cnnrs.evaluation import Evaluation, RegressionEvaluation
from cnnrs.layers import Layer, LayerBuilder
from cnnrs.optim import Optimizer
from cnnrs.training import Augment, EarlyStopping, History
from cnnrs.training.learner import Learner, Saved
from cnnrs.training.options import ClassWeight
from cnnrs.training.progress import wanted
from cnnrs.training.ranks import Ranks
from cnnrs.training.run import Request, Run

FilePath = str | os.PathLike[str]


class LayerTrace(NamedTuple):
    """A layer's output for a batch, and the gradient of the batch's mean loss there."""

    output: np.ndarray
    delta: np.ndarray


def _seed(seed: int | None) -> int:
    return int.from_bytes(os.urandom(7)) if seed is None else count("seed", seed)


class CNN(Printable):
    """A network with its weights. It can be pickled, and many threads can predict with it at once.

    Wherever a method takes `data`, a `Dataset` or a bare array does, read against the input
    layer's shape; for prediction, image paths and PIL images do too. Images on a plainly different
    scale from the training set's are refused, unless `check_scale` is false here or in the call.

    Args:
        builder: The layers.
        batch_size: Samples in a training step.
        optimizer: By default, AdamW on one cycle, at a rate that suits the network.
        classes: The label of each output. By default they come from the first training set.
        seed: Decides the first weights and every later random draw.
        threads: By default, all the cores that the process may use.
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
        seed = _seed(seed)
        snapshot = Snapshot(_native.Model(layers, count("batch_size", batch_size, 1), seed))
        if classes is not None:
            labels = declared_classes(classes, snapshot.structure.class_count)
            snapshot = snapshot.told(classes=labels)
        self._begin(snapshot, seed, check_scale)
        self._learner.configure(optimizer=optimizer or self.optimizer, threads=threads)

    def _begin(self, snapshot: Snapshot, seed: int, check_scale: bool) -> None:
        self._learner = Learner(snapshot, seed)
        self._changing = threading.RLock()
        self._training = False
        self.check_scale = check_scale

    @contextmanager
    def _exclusive(self, *, within_training: bool = False) -> Iterator[Learner]:
        """Guard a change. It never waits, so it cannot deadlock."""
        if not self._changing.acquire(blocking=False):
            raise BusyError("another thread is training or changing this model")
        try:
            if self._training and not within_training:
                raise BusyError("this cannot be done from a callback, while the model trains")
            yield self._learner
        finally:
            self._changing.release()

    # Settings

    @property
    def layers(self) -> tuple[Layer, ...]:
        """The layers, from the input."""
        return tuple(map(Layer, self._learner.snapshot.structure.layers))

    @property
    def input_shape(self) -> tuple[int, ...]:
        """The height, width and channels of one sample."""
        return self._learner.snapshot.structure.input

    @property
    def classes(self) -> list[Label] | None:
        """The label of each output, or None if the network regresses."""
        return list(self._learner.snapshot.classes) or None

    @property
    def batch_size(self) -> int:
        """Samples in a training step. It can be set."""
        return int(self._learner.snapshot.knowledge["batch_size"])

    @batch_size.setter
    def batch_size(self, size: int) -> None:
        with self._exclusive() as learner:
            native = learner.snapshot.native.with_knowledge(batch_size=count("batch_size", size, 1))
            learner.snapshot = learner.snapshot.successor(native)

    @property
    def optimizer(self) -> Optimizer:
        """The optimiser. It can be set, even in a callback; one of the same kind keeps the moments."""
        return self._learner.settings.optimizer

    @optimizer.setter
    def optimizer(self, optimizer: Optimizer) -> None:
        with self._exclusive(within_training=True) as learner:
            learner.configure(optimizer=optimizer)

    @property
    def threads(self) -> int:
        """The most threads to use. It can be set, and None means all the cores."""
        return self._learner.snapshot.native.threads

    @threads.setter
    def threads(self, threads: int | None) -> None:
        with self._exclusive() as learner:
            learner.configure(threads=threads)

    @property
    def frozen(self) -> tuple[int, ...]:
        """The indices of the layers that keep their weights and statistics. It can be set."""
        return self._learner.settings.frozen

    @frozen.setter
    def frozen(self, layers: Iterable[int]) -> None:
        with self._exclusive() as learner:
            learner.configure(frozen=tuple(sorted({self._index(layer) for layer in layers})))

    @property
    def preparation(self) -> Preparation:
        """How image files become its input. Training on files records this; it can also be set."""
        return self._learner.snapshot.preparation()

    @preparation.setter
    def preparation(self, preparation: Preparation) -> None:
        with self._exclusive() as learner:
            if preparation.shape != (shape := learner.snapshot.structure.input):
                raise ValueError(f"images prepared as {preparation.shape} do not fit {shape}")
            scale = {"low": 0, "high": preparation.white, "counts": preparation.white >= 255}
            learner.snapshot = learner.snapshot.told(
                preparation=preparation.to_dict(),
                value_range=learner.snapshot.knowledge["value_range"] or scale,
            )

    def _index(self, layer: int) -> int:
        total = len(self._learner.snapshot.structure.layers)
        if not -total <= count("layer", layer, -(2**63)) < total:
            raise ValueError(f"there is no layer {layer}: they run from 0 to {total - 1}")
        return int(layer) % total

    def _tune(self, simd: str | None = None, force: Iterable[str] | None = None) -> None:
        """For tests and benchmarks: choose the SIMD level, and paths for the planner to take."""
        self._learner.configure(simd=simd, force=tuple(force or ()))

    # Training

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
            resume: Go on from `checkpoint` if it exists, to the same bits as an unbroken run.
            comm: An mpi4py communicator, whose ranks all make this call and share each batch.
        """
        ranks = Ranks(comm)
        with ranks.failing_together(), self._exclusive() as learner:
            if not isinstance(data, Dataset):
                raise TypeError("training needs images and their labels: Dataset(images, labels)")
            request = Request(
                epochs=count("epochs", epochs),
                validation=validation,
                shuffle=shuffle,
                progress=wanted(progress),
                label_smoothing=label_smoothing,
                class_weight=class_weight,
                clip_norm=clip_norm,
                augment=augment,
                early_stopping=early_stopping,
                callback=None if callback is None else lambda history: callback(self, history),
                checkpoint=checkpoint,
                resume=resume,
                check_scale=check_scale and self.check_scale,
            )
            self._training = True
            try:
                return Run(learner, data, request, ranks).finish()
            finally:
                self._training = False

    def gradients(self, images: Any, labels: Any = None) -> tuple[float, dict[str, np.ndarray]]:
        """Return one training batch's loss and its gradients, keyed like `state_dict`.

        Nothing changes. Frozen layers and running statistics have no gradient.
        """
        snapshot = self._learner.snapshot
        batch = Labelled.read(snapshot, images, self.check_scale, labels)
        return self._learner.trainer.gradients(snapshot.native, batch.images, batch.answers)

    def trace(self, images: Any, labels: Any = None, *, training: bool = True) -> list[LayerTrace]:
        """Return every layer's output and delta for one batch, from the input. Nothing changes.

        Without `training`, batch norm and dropout act as they do in prediction.
        """
        snapshot = self._learner.snapshot
        batch = Labelled.read(snapshot, images, self.check_scale, labels)
        pairs = self._learner.trainer.trace(snapshot.native, batch.images, batch.answers, training)
        return [LayerTrace(*pair) for pair in pairs]

    def with_output(
        self, layer: Layer, *, classes: Iterable[Any] | None = None, seed: int | None = None
    ) -> CNN:
        """Return a copy with a new, untrained output layer, in place of any that it has.

        It keeps the other weights, the normalisation and the image preparation. To train the new
        layer alone, set `frozen = range(len(layers) - 1)` on it.
        """
        snapshot = self._learner.snapshot
        body = [kept for kept in self.layers if kept.to_dict()["kind"] != "output"]
        threads = self._learner.settings.threads
        new = CNN([*body, layer], self.batch_size, classes=classes, seed=seed, threads=threads)
        new.check_scale = self.check_scale
        native = new._learner.snapshot.native.with_body_of(snapshot.native, len(body))
        new._learner.snapshot = new._learner.snapshot.successor(native)
        return new

    # Prediction

    def forward(
        self,
        data: Any,
        layer: int | None = None,
        *,
        prepare: str | None = None,
        check_scale: bool = True,
    ) -> np.ndarray:
        """Return the last layer's output after its activation, or another layer's by its index.

        Maps are (N, height, width, channels). An inner layer's output serves as an embedding.
        """
        snapshot = self._learner.snapshot
        index = snapshot.structure.last if layer is None else self._index(layer)
        images = snapshot.images(data, prepare)
        return snapshot.native.forward(images, index, check_scale and self.check_scale)

    def predict(
        self,
        data: Any,
        path: FilePath | None = None,
        *,
        prepare: str | None = None,
        check_scale: bool = True,
    ) -> np.ndarray:
        """Return labels as they were given in training, or values in the targets' units.

        With `path`, also write them, one sample a line. `prepare="digit"` makes a photo of a
        handwritten digit look like MNIST's.
        """
        snapshot = self._learner.snapshot
        images, check = snapshot.images(data, prepare), check_scale and self.check_scale
        answers = snapshot.decode(snapshot.native.forward(images, snapshot.structure.last, check))
        if path is not None:
            _native.write_atomically(path, csv_text(map(np.ravel, answers)).encode())
        return answers

    def predict_proba(
        self, data: Any, *, prepare: str | None = None, check_scale: bool = True
    ) -> np.ndarray:
        """Return (N, classes) probabilities, in rows that sum to 1 and in the order of `classes`."""
        self._require_classifier("predict_proba", "predict")
        outputs = self.forward(data, prepare=prepare, check_scale=check_scale)
        softmax = self._learner.snapshot.structure.layers[-1]["activation"] == "softmax"
        return outputs if softmax else probabilities(outputs)

    def prepare(self, source: Any, *, prepare: str | None = None) -> np.ndarray:
        """Return an image file or a PIL image as the network will see it, before normalisation.

        One image gives (height, width, channels); a list or a folder gives a stack of them.
        """
        images = prepare_images(source, self._learner.snapshot.preparation(prepare))
        many = isinstance(source, list | tuple) or (
            isinstance(source, str | os.PathLike) and os.path.isdir(source)  # noqa: PTH112
        )
        return images if many else images[0]

    def evaluate(
        self, data: Dataset, *, check_scale: bool = True
    ) -> Evaluation | RegressionEvaluation:
        """Return the loss with a classifier's or a regressor's figures on labelled data."""
        snapshot = self._learner.snapshot
        _, snapshot = snapshot.answers(getattr(data, "labels", None), len(data))
        return judge(snapshot, Labelled.read(snapshot, data, check_scale and self.check_scale))

    def test(self, data: Dataset, *, check_scale: bool = True) -> float:
        """Return the accuracy, from 0 to 1."""
        self._require_classifier("test", "evaluate")
        result = self.evaluate(data, check_scale=check_scale)
        assert isinstance(result, Evaluation)
        return result.accuracy

    def _require_classifier(self, method: str, instead: str) -> None:
        if self._learner.snapshot.structure.class_count is None:
            raise ValueError(
                f"{method} is for classifiers; this network regresses, so use {instead}"
            )

    # Weights and files

    def state_dict(self) -> dict[str, np.ndarray]:
        """Return copies of the weights in PyTorch's layouts, keyed like "1.weight" and "1.bias"."""
        return self._learner.snapshot.native.state()

    def load_state_dict(
        self, state: Mapping[str, Any], *, match: Literal["name", "order"] = "name"
    ) -> None:
        """Replace all the weights, or on an error none.

        `match="order"` takes an equivalent PyTorch model's own dict. Weights without "0.mean" fix
        a normalisation that is not yet fitted at None.
        """
        if match not in ("name", "order"):
            raise ValueError(f'match must be "name" or "order", not {match!r}')
        if match == "order":
            from cnnrs.interop.pytorch import state_by_order

            state = state_by_order(self.state_dict(), state)
        with self._exclusive() as learner:
            arrays = [
                (str(key), np.require(value, np.float32, "A")) for key, value in state.items()
            ]
            learner.snapshot = learner.snapshot.successor(
                learner.snapshot.native.with_state(arrays)
            )

    def saveModel(self, path: FilePath) -> None:
        """Write one safetensors file with all that prediction needs, replacing any atomically."""
        _native.write_atomically(path, Saved(self._learner.snapshot.native).to_bytes())

    @classmethod
    def loadModel(cls, path: FilePath) -> CNN:
        """Read a model file, or a checkpoint with its optimiser. Loading never runs code."""
        cnn = cls.__new__(cls)
        cnn._take_up(Saved.read(os.fspath(path)), check_scale=True)
        return cnn

    def to_onnx(self, path: FilePath) -> None:
        """Write an ONNX graph from unnormalised (N, C, H, W) float32 to what `forward` returns.

        Maps come out channels first. The metadata holds the classes and the image preparation.
        """
        from cnnrs.interop.onnx_export import export

        _native.write_atomically(path, export(self._learner.snapshot))

    @classmethod
    def from_onnx(cls, path: FilePath, *, output: str | None = None, **options: Any) -> CNN:
        """Read a plain or residual CNN from ONNX, refusing what it cannot represent exactly.

        If the graph ends in a bare dense layer, `output` says what that gives: "softmax" or
        "sigmoid" for a classifier's logits, or "linear" for numbers. `options` go to `CNN`.
        """
        from cnnrs.interop.onnx_import import read

        return read(cls, path, output, options)

    def _take_up(self, saved: Saved, check_scale: bool) -> None:
        # A fixed seed, so that training on from the same file gives the same result.
        self._begin(Snapshot(saved.model), 0, check_scale)
        self._learner.restore(saved)

    def __getstate__(self) -> dict[str, Any]:
        with self._exclusive(within_training=True) as learner:
            content, threads = learner.save().to_bytes(), learner.settings.threads
        return {"content": content, "threads": threads, "check_scale": self.check_scale}

    def __setstate__(self, state: dict[str, Any]) -> None:
        self._take_up(Saved.read(state["content"]), state["check_scale"])
        self.threads = state["threads"]

    # Description

    @property
    def operations(self) -> int:
        """Floating-point operations to predict one image, counted as direct arithmetic."""
        return sum(node["operations"] for node in self._learner.snapshot.structure.nodes)

    @property
    def training_operations(self) -> int:
        """The same for a training step: three passes, but no input gradient in the first layer."""
        counts = [node["operations"] for node in self._learner.snapshot.structure.nodes]
        return 3 * self.operations - int(next(filter(None, counts), 0))

    def stages(self, batch: int | None = None, training: bool = False) -> list[str]:
        """Return a line for each stage that the planner chooses for `batch` images."""
        native = self._learner.snapshot.native
        images = self.batch_size if batch is None else count("batch", batch, 1)
        return self._learner.trainer.stages(native, images) if training else native.stages(images)

    def summary(self, *, stages: bool = False) -> str:
        """Return each layer's shape, parameters and operations; with `stages`, also the plans."""
        parts = [repr(self)]
        for title, training in [("training", True), ("prediction", False)] if stages else []:
            parts.append("\n  ".join([f"{title}:", *self.stages(training=training)]))
        return Summary("\n\n".join(parts))

    def _table(self) -> Table:
        return layer_table(self._learner.snapshot.structure, self.frozen)
