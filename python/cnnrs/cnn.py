"""The model that users hold."""

from __future__ import annotations

import copy
import os
from collections.abc import Callable, Iterable, Iterator, Mapping
from functools import partial
from itertools import chain
from pathlib import Path
from typing import TYPE_CHECKING, Any, Literal, NamedTuple

import numpy as np

from cnnrs import _native
from cnnrs._checks import FilePath, choice, count, file_path, wrong_type
from cnnrs._model import inputs, prediction, tiled
from cnnrs._model.labelled import require_dataset
from cnnrs._model.paired import Paired, read_samples
from cnnrs._model.settings import SETTINGS, no_such_setting
from cnnrs._model.snapshot import Loss, Snapshot
from cnnrs._model.summary import Summary, layer_table
from cnnrs._model.wholes import answered, read_any
from cnnrs._tables import Printable, Table
from cnnrs._writing import answer_lines, check_output
from cnnrs.data import Dataset, Preparation, prepare_images
from cnnrs.data.checks import as_array
from cnnrs.data.labels import Label
from cnnrs.evaluation import RegressionEvaluation, Result
from cnnrs.layers import Layer, LayerBuilder, LayerKey, SizeLike
from cnnrs.optim import Optimizer
from cnnrs.tasks import Masks
from cnnrs.training import Augment, EarlyStopping, History
from cnnrs.training.learner import Learner
from cnnrs.training.options import ClassWeight
from cnnrs.training.ranks import Ranks
from cnnrs.training.request import Request
from cnnrs.training.run import Run
from cnnrs.training.saved import Saved
from cnnrs.training.step import take_step

_OUTPUT_KINDS = ("output", "pixel_output")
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


class CNN(Printable):
    """A network with its weights. It can be pickled, and many threads can predict with it at once.

    Wherever a method takes `data`, a `Dataset` or a bare array does, read against the input
    layer's shape; for prediction, image paths and PIL images do too.

    Args:
        builder: The layers.
        batch_size: Samples in a training step.
        optimizer: By default, AdamW on one cycle, at a rate that suits the network.
        loss: "cross_entropy", "squared_error", "binary_cross_entropy", "absolute_error", "huber",
            "cross_entropy+dice", or a function `(outputs, targets) -> (loss, gradient)` in NumPy.
            By default, cross-entropy after a softmax, and otherwise squared error.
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
        loss: Loss | None = None,
        classes: Iterable[Any] | None = None,
        seed: int | None = None,
        threads: int | None = None,
        check_scale: bool = True,
    ) -> None:
        layers = [layer.to_dict() for layer in LayerBuilder(builder)]
        is_seeded, seed = seed is not None, _seed(seed)
        snapshot = Snapshot.new(layers, count("batch_size", batch_size, 1), seed).with_loss(loss)
        if classes is not None:
            snapshot = snapshot.with_classes(classes)
        self._learner, self.check_scale = Learner(snapshot, seed), check_scale
        self._learner.is_seeded = is_seeded
        if optimizer is not None or threads is not None:
            self._learner.configure(optimizer=optimizer, threads=threads)

    # Training

    def train(
        self,
        data: Dataset,
        epochs: int,
        *,
        validation: Dataset | float | None = None,
        patches: int | None = None,
        shuffle: bool = True,
        progress: bool | None = None,
        label_smoothing: float = 0.0,
        class_weight: ClassWeight | None = None,
        clip_norm: float | None = None,
        augment: Augment | None = None,
        fixed_statistics: bool = False,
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
            patches: For images with masks or targets: how many random patches of the input layer's
                size make an epoch. By default, as many as would cover the images.
            shuffle: Whether to draw a new order for each epoch.
            progress: By default, shown on a terminal and in a notebook.
            label_smoothing: The share of each target that is spread over all the classes.
            class_weight: "balanced", a dict by label, or one weight for each class.
            clip_norm: The length to which a longer gradient is cut.
            augment: Random changes to the images.
            fixed_statistics: Whether batch norms use and keep their running statistics, while all
                weights learn. That suits fine-tuning, and is faster.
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
                patches=patches,
                shuffle=shuffle,
                progress=progress,
                label_smoothing=label_smoothing,
                class_weight=class_weight,
                clip_norm=clip_norm,
                augment=augment,
                fixed_statistics=fixed_statistics,
                early_stopping=early_stopping,
                callback=None if callback is None else partial(callback, self),
                checkpoint=None if checkpoint is None else file_path("checkpoint", checkpoint),
                checkpoint_share=checkpoint_share,
                resume=resume,
                check_scale=check_scale and self.check_scale,
            )
            with ranks.sharing_cores(learner):
                return Run(learner, data, request, ranks).finish()

    def step(self, images: Any, labels: Any = None) -> float:
        """Take one step of the optimiser on one batch of any size, and return its loss before it.

        The first step fits the normalisation to its batch. A schedule gives each step its peak, so
        set `optimizer` to one with a plain rate, and change that as you go.
        """
        with self._learner.training() as learner:
            return take_step(learner, images, labels, self.check_scale)

    def gradients(self, images: Any, labels: Any = None) -> tuple[float, dict[str, np.ndarray]]:
        """Return one training batch's loss and its gradients, keyed like `state_dict`.

        Nothing changes. Frozen layers and running statistics have no gradient.
        """
        with self._learner.held(in_callback=True) as learner:
            snapshot = learner.snapshot
            return learner.trainer.gradients(
                snapshot.native, self.frozen, self._batch(snapshot, images, labels)
            )

    def trace(self, images: Any, labels: Any = None, *, training: bool = True) -> list[LayerTrace]:
        """Return every layer's output and delta for one batch, from the input. Nothing changes.

        Without `training`, batch norm and dropout act as they do in prediction.
        """
        with self._learner.held(in_callback=True) as learner:
            snapshot = learner.snapshot
            batch = self._batch(snapshot, images, labels)
            pairs = learner.trainer.trace(snapshot.native, self.frozen, batch, bool(training))
        return [LayerTrace(*pair) for pair in pairs]

    def _batch(self, snapshot: Snapshot, images: Any, labels: Any) -> Any:
        batch, _ = read_samples(snapshot, images, self.check_scale, labels)
        return batch.fitting(snapshot).for_training(snapshot)

    # Prediction

    def forward(
        self,
        data: Any,
        layer: LayerKey | None = None,
        *,
        prepare: str | None = None,
        check_scale: bool = True,
    ) -> Any:
        """Return the last layer's output after its activation, or another's by its index or name.

        Maps are (N, height, width, channels). An inner layer's output serves as an embedding.
        """
        snapshot, check = self._learner.snapshot, check_scale and self.check_scale
        index = snapshot.structure.last if layer is None else snapshot.structure.index(layer)

        def outputs(snapshot: Snapshot, images: Any, check: bool) -> Any:
            return prediction.outputs_of(snapshot, images, index, check)

        return answered(outputs, snapshot, data, prepare, check)

    def predict(
        self,
        data: Any,
        path: FilePath | None = None,
        *,
        prepare: str | None = None,
        check_scale: bool = True,
    ) -> Any:
        """Return each sample's label, list of tags, mask, or values like the targets.

        Several images go in one list. With `path`, also write the answers there, one sample a line.
        `prepare="digit"` makes a photo of a handwritten digit look like MNIST's.

        Masks and images come at each image's own size: in one array, or a list if the sizes differ.
        """
        if path is not None:
            data, path = inputs.unpacked(data), file_path("path", path)
            check_output(path, "text", data, self._learner.sources)
        snapshot, check = self._learner.snapshot, check_scale and self.check_scale
        answers = answered(prediction.predictions, snapshot, data, prepare, check)
        if path is not None:
            stacks = [one[None] for one in answers] if isinstance(answers, list) else [answers]
            _native.write_atomically(path, b"".join(chain(*map(answer_lines, stacks))))
        return answers

    def predict_proba(
        self, data: Any, *, prepare: str | None = None, check_scale: bool = True
    ) -> Any:
        """Return probabilities, with `classes` along the last axis.

        Those of a sample's or a pixel's classes sum to 1. Each tag has a chance of its own.
        """
        snapshot, check = self._learner.snapshot, check_scale and self.check_scale
        if not snapshot.task.count:
            raise snapshot.task.refusal("predict_proba", "predict")
        return answered(prediction.probabilities, snapshot, data, prepare, check)

    def predict_objects(self, data: Any, *, check_scale: bool = True) -> tuple[Any, Any]:
        """Return what `predict` does for a model of masks, and each pixel's object, from 1.

        An object is a connected patch of one class besides the background. A model that has
        learned borders also separates objects that touch. This needs scikit-image.
        """
        snapshot, check = self._learner.snapshot, check_scale and self.check_scale
        return prediction.masks_and_objects(snapshot, read_any(snapshot, data, None, check), check)

    def _positions(self, mask: np.ndarray) -> np.ndarray:
        """Return the position in `classes` of each value in a predicted mask."""
        task = self._learner.snapshot.task
        assert isinstance(task, Masks)
        return task.positions(mask)

    def _probability_pieces(self, data: Any) -> Iterator[np.ndarray]:
        """Yield the rows of `predict_proba`, a few at a time."""
        snapshot, check = self._learner.snapshot, self.check_scale
        pieces = prediction.output_pieces(
            snapshot, inputs.read_images(snapshot, data, None, check), check
        )
        return map(snapshot.task.probabilities, pieces)

    def prepare(self, source: Any, *, prepare: str | None = None) -> np.ndarray:
        """Return an image file or a PIL image as the network will see it, before normalisation.

        One image gives (height, width, channels); a list or a folder gives a stack of them.
        """
        source = inputs.unpacked(source)
        images = prepare_images(source, inputs.preparation_of(self._learner.snapshot, prepare))
        many = isinstance(source, list | tuple) or (
            isinstance(source, str | os.PathLike) and os.path.isdir(source)  # noqa: PTH112
        )
        return images if many else images[0]

    def evaluate(self, data: Dataset, *, check_scale: bool = True) -> Result:
        """Return the loss on labelled data, with the figures that suit the model's task."""
        require_dataset("the data", data)
        labelled, snapshot = read_samples(
            self._learner.snapshot, data, check_scale and self.check_scale
        )
        result = prediction.evaluate(snapshot, labelled)
        return tiled.with_input_psnr(result, labelled) if isinstance(labelled, Paired) else result

    def test(self, data: Dataset, *, check_scale: bool = True) -> float:
        """Return the accuracy, from 0 to 1: of samples, or of a segmenting model's pixels."""
        if not (task := self._learner.snapshot.task).count:
            raise task.refusal("test", "evaluate")
        result = self.evaluate(data, check_scale=check_scale)
        assert not isinstance(result, RegressionEvaluation)
        return result.accuracy

    # Weights and files

    def with_output(
        self, layer: Layer, *, classes: Iterable[Any] | None = None, seed: int | None = None
    ) -> CNN:
        """Return a copy with a new, untrained output layer, in place of any that it has.

        It keeps the other weights, the normalisation and the image preparation. To train the new
        layer alone, set `frozen = range(len(layers) - 1)` on it.
        """
        if not isinstance(layer, Layer) or layer.to_dict()["kind"] not in _OUTPUT_KINDS:
            raise wrong_type("the new output", "made by Layer.buildOutputLayer", layer)
        snapshot, builder = self._learner.snapshot, LayerBuilder(self.layers)
        old = snapshot.structure.layers[-1]
        if old["kind"] in _OUTPUT_KINDS or (old["kind"] == "activation" and snapshot.task.count):
            builder = LayerBuilder(self.layers[:-1]).addLayer(
                layer, name=old.get("name"), inputs=old.get("inputs")
            )
        else:
            builder.addLayer(layer)
        threads = self._learner.settings.threads
        new = CNN(builder, self.batch_size, classes=classes, seed=seed, threads=threads)
        new.check_scale, fresh = self.check_scale, new._learner.snapshot
        fresh = fresh.successor(fresh.native.with_body_of(snapshot.native, len(builder) - 1))
        new._learner.snapshot = fresh.with_metadata(preparation=snapshot.metadata.preparation)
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

            state = state_by_order(self.layers, self.state_dict(), state)
        arrays = {str(key): _weights(key, value) for key, value in state.items()}
        with self._learner.held() as learner:
            learner.snapshot = learner.snapshot.with_state(arrays)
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
    def from_onnx(
        cls,
        path: FilePath,
        *,
        output: str | None = None,
        normalize: tuple[Any, Any] | None = None,
        size: SizeLike | None = None,
        channels_last: bool | None = None,
        **options: Any,
    ) -> CNN:
        """Read a CNN from ONNX, refusing what it cannot represent exactly. `options` go to `CNN`.

        Args:
            output: What the graph gives, if it ends in no activation: "softmax" or "sigmoid" for
                logits, or "linear" for numbers.
            normalize: The `(mean, std)` that the original's data pipeline applied to values from
                0 to 1. With it, the model takes such values, and reads image files.
            size: The height and width to train on, if the graph leaves them open.
            channels_last: Where the graph's input has its channels, if the graph does not show it.
        """
        from cnnrs.interop.onnx_import import read

        return read(cls, file_path("path", path), output, normalize, size, channels_last, options)

    @classmethod
    def from_torch(
        cls,
        module: Any,
        example: Any,
        *,
        output: str | None = None,
        normalize: tuple[Any, Any] | None = None,
        **options: Any,
    ) -> CNN:
        """Return a model that computes what a PyTorch module does, and trains as it would.

        `example` is an (N, C, H, W) tensor. The other arguments are as in `from_onnx`.
        """
        from cnnrs.interop.torch_module import from_module

        return from_module(cls, module, example, output, normalize, options)

    def to_torch(self, module: Any) -> None:
        """Copy the weights and running statistics into the module that the model was made from.

        Another module of the same class does as well. On an error, nothing is copied.
        """
        from cnnrs.interop.torch_module import to_module

        to_module(self, module)

    def __copy__(self) -> CNN:
        # A shallow copy would share the learner, so training one would change the other.
        twin = type(self).__new__(type(self))
        vars(twin).update(vars(self), _learner=copy.deepcopy(self._learner))
        return twin

    # Settings and summary

    # Hidden from type checkers, which would otherwise let any name be set.
    if not TYPE_CHECKING:

        def __setattr__(self, name: str, value: object) -> None:
            # A user's subclass may have attributes of its own.
            is_ours = type(self).__module__.startswith("cnnrs.")
            if is_ours and name not in SETTINGS and not name.startswith("_"):
                raise no_such_setting(name)
            super().__setattr__(name, value)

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
        """The label of each class or tag, or None if the network regresses."""
        return list(self._learner.snapshot.task.classes) or None

    @property
    def coding(self) -> dict[str, Any] | None:
        """How its first training masks or target images were saved, if it has had any."""
        return copy.deepcopy(self._learner.snapshot.metadata.coding)

    @property
    def history(self) -> History | None:
        """The learning curves of the latest training that finished. A model file keeps them."""
        curves = self._learner.snapshot.metadata.history
        return None if curves is None else History.from_curves(curves)

    @property
    def batch_size(self) -> int:
        """Samples in a training step. It can be set."""
        return self._learner.snapshot.native.batch_size

    @batch_size.setter
    def batch_size(self, size: int) -> None:
        with self._learner.held() as learner:
            learner.snapshot = learner.snapshot.with_batch_size(size)

    @property
    def loss(self) -> Loss:
        """The name of the loss, or its function. It can be set, and None means the default."""
        return self._learner.snapshot.loss

    @loss.setter
    def loss(self, loss: Loss | None) -> None:
        with self._learner.held() as learner:
            learner.snapshot = learner.snapshot.with_loss(loss)

    @property
    def optimizer(self) -> Optimizer:
        """The optimiser. It can be set, even in a callback; the same kind keeps the moments."""
        return self._learner.optimizer

    @optimizer.setter
    def optimizer(self, optimizer: Optimizer | None) -> None:
        with self._learner.held(in_callback=True) as learner:
            learner.configure(optimizer=optimizer)

    @property
    def threads(self) -> int:
        """The most threads to use. It can be set, and None means all the cores."""
        return self._learner.snapshot.native.threads

    @threads.setter
    def threads(self, threads: int | None) -> None:
        with self._learner.held() as learner:
            learner.configure(threads=threads)

    @property
    def frozen(self) -> tuple[int, ...]:
        """The indices of the layers that keep their weights and statistics. Names set it too."""
        return self._learner.snapshot.metadata.frozen

    @frozen.setter
    def frozen(self, layers: Iterable[LayerKey]) -> None:
        if not isinstance(layers, Iterable) or isinstance(layers, str):
            raise wrong_type(
                "frozen", "the layers' indices or names, such as range(3) or ()", layers
            )
        with self._learner.held() as learner:
            indices = tuple(sorted(set(map(learner.snapshot.structure.index, layers))))
            learner.snapshot = learner.snapshot.with_metadata(frozen=indices)

    @property
    def preparation(self) -> Preparation:
        """How image files become its input. Training on files records this; it can also be set."""
        return inputs.preparation_of(self._learner.snapshot)

    @preparation.setter
    def preparation(self, preparation: Preparation) -> None:
        if not isinstance(preparation, Preparation):
            raise wrong_type("preparation", "a cnnrs.Preparation", preparation)
        with self._learner.held() as learner:
            learner.snapshot = inputs.state_preparation(learner.snapshot, preparation)

    def _tune(
        self, simd: str | None = None, force: Iterable[str] | None = None, profile: bool = False
    ) -> None:
        """For tests and benchmarks: choose the SIMD level, force paths, or time each step."""
        self._learner.configure(simd=simd, force=tuple(force or ()), profile=profile)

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
        images = self.batch_size if batch is None else count("batch", batch, 1)
        if not training:
            return self._learner.snapshot.native.stages(images)
        with self._learner.held(in_callback=True) as learner:
            return learner.trainer.stages(learner.snapshot.native, self.frozen, images)

    def summary(self, *, stages: bool = False) -> str:
        """Return each layer's shape, parameters and operations; with `stages`, also the plans."""
        parts = [repr(self)]
        for title, training in [("training", True), ("prediction", False)] if stages else []:
            parts.append("\n  ".join([f"{title}:", *self.stages(training=training)]))
        return Summary("\n\n".join(parts))

    def _table(self) -> Table:
        return layer_table(self._learner.snapshot.structure, self.frozen)
