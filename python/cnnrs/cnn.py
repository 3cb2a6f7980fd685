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
from cnnrs._csv import answer_lines
from cnnrs._model import inputs, prediction, tiled
from cnnrs._model.full_size import read_input
from cnnrs._model.model_file import ModelFile
from cnnrs._model.paired import Paired
from cnnrs._model.preparation import preparation_of, state_preparation
from cnnrs._model.samples import read_samples, require_dataset
from cnnrs._model.settings import SETTINGS, no_such_setting
from cnnrs._model.snapshot import Loss, Snapshot
from cnnrs._model.summary import Summary, layer_table
from cnnrs._tables import Printable, Table
from cnnrs._writing import check_output
from cnnrs.data import Dataset, Preparation, prepare_images
from cnnrs.data.checks import as_array
from cnnrs.data.labels import Label
from cnnrs.evaluation import RegressionEvaluation, Result
from cnnrs.layers import Layer, LayerBuilder, LayerKey, SizeLike
from cnnrs.optim import Optimizer
from cnnrs.tasks import Masks
from cnnrs.training import Augment, EarlyStopping, History
from cnnrs.training.arguments import Arguments
from cnnrs.training.learner import Learner
from cnnrs.training.options import ClassWeight
from cnnrs.training.ranks import Ranks
from cnnrs.training.run import Run
from cnnrs.training.step import take_step

_OUTPUT_KINDS = ("output", "pixel_output")
Match = Literal["name", "order"]


class LayerTrace(NamedTuple):
    """One layer's values in a forward and a backward pass, as `CNN.trace` returns them.

    Attributes:
        output: The layer's output for the batch, after its activation.
        delta: The gradient of the batch's mean loss with respect to `output`, in the same shape.
    """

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
    """A convolutional network with its weights.

    A model can be pickled and copied, with its optimiser's state and its random stream. Any number
    of threads may predict with one model. Printing it shows a table of its layers.

    Arrays of images have the shape (N, height, width, channels). They may leave out axes of length
    1, be flat rows, or hold one sample with no N. The model normalises its own input, so pass the
    values as they are: 200 means the same as a byte and as a float.

    Args:
        builder: The layers, as a `LayerBuilder` or a list that starts with an input layer.
        batch_size: The number of samples in a training step.
        optimizer: An optimiser from `cnnrs.optim`. The default is AdamW with betas of 0.8 and 0.95,
            on a one-cycle schedule whose peak is 0.01 × min(1, √(400 / the largest fan-in)).
        loss: The name of a loss, or a function. `CNN.loss` lists the choices. The default is
            cross-entropy after a softmax, and squared error otherwise.
        classes: The label of each output, in order. The training data may then lack some of them.
            By default they come from the first training set: integers from 0 to the number of
            outputs less 1 are output numbers, and other labels are sorted naturally.
        seed: The seed of the initial weights and of every later random draw, below 2**64. The same
            seed, data and threads give the same bits on the same kind of CPU. By default a seed is
            drawn at random.
        threads: The most threads to use, up to 1,024. The default is every core that the process
            may use, and a larger number counts as that many (or as two, on one core).
        check_scale: Whether to refuse images whose scale is plainly not that of the training
            images, such as fractions for a model that was trained on bytes.

    Attributes:
        check_scale: Whether the scale check is on. It can be set.

    Raises:
        TypeError: If an argument has the wrong type.
        ValueError: If a layer does not fit its input, the network is past a limit, or the loss or
            the classes do not suit the last layer. The message names the layer.
        OutOfMemoryError: If the weights do not fit in memory.

    Examples:
        >>> from cnnrs import CNN, Layer, datasets
        >>> train, test = datasets.mnist_sample()
        >>> layers = [
        ...     Layer.buildInputLayer(28),
        ...     Layer.buildConvLayer(8, 5, activation="relu"),
        ...     Layer.buildSampLayer(2, mode="max"),
        ...     Layer.buildOutputLayer(10, activation="softmax"),
        ... ]
        >>> cnn = CNN(layers, seed=0)
        >>> history = cnn.train(train, 2)
        >>> cnn.test(test) > 0.9
        True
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
        """Train the model on labelled data.

        The weights, the optimiser's moments and the random stream carry on to the next call. A
        schedule starts again, so ask for all the epochs at once. Ctrl-C stops the run and keeps the
        steps that were taken. A call that is refused changes nothing.

        Args:
            data: The training samples, with their labels, masks or target images.
            epochs: The number of passes over the data.
            validation: A `Dataset` to evaluate after each epoch, or a fraction of `data` to hold
                out for that. A fraction is split off as by `Dataset.split`, in the same way at
                every call.
            patches: For data with masks or target images, the number of random patches in an epoch.
                Each has the input layer's size. The default is as many as would cover the images.
            shuffle: Whether to draw a new order of the samples for each epoch.
            progress: Whether to show a progress bar and each epoch's metrics on standard error. By
                default they are shown on a terminal and in a notebook.
            label_smoothing: For classes and masks, the share of each target that is spread evenly
                over all the classes. It must be at least 0 and below 1.
            class_weight: For classes and masks, the weight of each class in the loss: "balanced"
                for the inverse of its frequency, a dict by label, or a list in the order of
                `classes`. A batch's loss is divided by the sum of its weights.
            clip_norm: The largest Euclidean norm of the whole gradient. A longer gradient is scaled
                down to it. By default nothing is clipped.
            augment: The random changes to make to the training images.
            fixed_statistics: Whether batch norms use and keep their running statistics, while all
                the weights still learn. That suits fine-tuning, and is faster.
            early_stopping: The rule for ending the run early, after which the best epoch's weights
                are restored. It needs `validation`.
            callback: A function that is called as `callback(cnn, history)` after each epoch. It may
                predict, save the model and set `cnn.optimizer`. If it returns True, the run stops.
            checkpoint: A file that is replaced atomically after each epoch, with all that the run
                needs to go on. `CNN.loadModel` reads it too.
            checkpoint_share: The largest share of the run's time to spend on checkpoints, such as
                0.02. Quick epochs are then passed over, but the first and the last are always
                written. By default every epoch is written.
            resume: Whether to go on from `checkpoint` if that file exists. The run then ends on the
                same bits as an unbroken one.
            comm: An mpi4py communicator. Every rank makes the same call, and computes a part of
                each batch.
            check_scale: False turns the scale check off for this call.

        Returns:
            The loss and the other metrics of each epoch.

        Raises:
            TypeError: If an argument has the wrong type.
            ValueError: If the images or the labels do not fit the network, an option is out of
                range, every layer is frozen, or the checkpoint is of another run or would replace
                an input.
            DivergedError: If the loss stops being finite.
            BusyError: If the model is already being trained.
            OSError: If the checkpoint cannot be read or written.

        Warns:
            UserWarning: If a classifier predicts one class for everything, after it has seen at
                least 512 samples.

        Examples:
            >>> from cnnrs import CNN, Augment, datasets, models
            >>> train, test = datasets.mnist_sample()
            >>> cnn = CNN(models.lenet5(), seed=0)
            >>> history = cnn.train(train, 2, validation=0.1, augment=Augment(shift=2))
            >>> history.validation_accuracy[-1] > 0.85
            True
        """
        ranks = Ranks(comm)
        with ranks.aborting_on_error(), self._learner.training() as learner:
            require_dataset("the training data", data)
            if not (callback is None or callable(callback)):
                raise wrong_type("callback", "a function of the model and the history", callback)
            arguments = Arguments(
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
                return Run(learner, data, arguments, ranks).finish()

    def step(self, images: Any, labels: Any = None) -> float:
        """Take one step of the optimiser on one batch, for a training loop of your own.

        The first step fits the input's normalisation to its batch. A schedule gives every such step
        its peak rate, so use an optimiser with a plain rate, and set `optimizer` to change it.

        Args:
            images: A batch of any size, in any form that `predict` takes.
            labels: The batch's labels, masks or targets. By default, those of the `Dataset`.

        Returns:
            The batch's loss before the step.

        Raises:
            ValueError: If the images or the labels do not fit the network.
            DivergedError: If the loss is not finite.
            BusyError: If the model is already being trained.

        Examples:
            >>> from cnnrs import CNN, datasets, models, optim
            >>> train, _ = datasets.mnist_sample()
            >>> cnn = CNN(models.lenet5(), optimizer=optim.Adam(0.001), seed=0)
            >>> losses = [cnn.step(train.images[:50], train.labels[:50]) for _ in range(10)]
            >>> losses[-1] < losses[0]
            True
        """
        with self._learner.training() as learner:
            return take_step(learner, images, labels, self.check_scale)

    def gradients(self, images: Any, labels: Any = None) -> tuple[float, dict[str, np.ndarray]]:
        """Compute one training batch's loss and its gradients, without changing the model.

        Args:
            images: A batch, in any form that `predict` takes.
            labels: The batch's labels, masks or targets. By default, those of the `Dataset`.

        Returns:
            The mean loss, and a dict of gradients with the keys and layouts of `state_dict`. Frozen
            layers and running statistics have no entry.

        Raises:
            ValueError: If the images or the labels do not fit the network.
            BusyError: If another thread is training the model.

        Examples:
            >>> from cnnrs import CNN, datasets, models
            >>> train, _ = datasets.mnist_sample()
            >>> loss, gradients = CNN(models.classic()).gradients(train[:8])
            >>> gradients["1.weight"].shape
            (6, 1, 5, 5)
        """
        with self._learner.held(in_callback=True) as learner:
            snapshot = learner.snapshot
            return learner.trainer.gradients(
                snapshot.native, self.frozen, self._batch(snapshot, images, labels)
            )

    def trace(self, images: Any, labels: Any = None, *, training: bool = True) -> list[LayerTrace]:
        """Compute every layer's output and delta for one batch, without changing the model.

        Args:
            images: A batch, in any form that `predict` takes.
            labels: The batch's labels, masks or targets. By default, those of the `Dataset`.
            training: Whether batch norm and dropout act as in training, or as in prediction.

        Returns:
            One `LayerTrace` for each layer, starting with the input layer.

        Raises:
            ValueError: If the images or the labels do not fit the network.
            BusyError: If another thread is training the model.

        Examples:
            >>> from cnnrs import CNN, datasets, models
            >>> train, _ = datasets.mnist_sample()
            >>> output, delta = CNN(models.classic()).trace(train[:8])[1]
            >>> output.shape, delta.shape
            ((8, 24, 24, 6), (8, 24, 24, 6))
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
        """Compute one layer's output, after its activation.

        A hidden layer's output can serve as an embedding. A regression's outputs are in the
        network's units, and `predict` gives them in those of the targets.

        Args:
            data: The samples, in any form that `predict` takes.
            layer: The layer's index or name. The default is the last layer.
            prepare: As in `predict`.
            check_scale: False turns the scale check off for this call.

        Returns:
            A float32 array of shape (N, height, width, channels) for maps, or (N, units) for
            vectors. Images of different sizes give a list of arrays.

        Raises:
            ValueError: If there is no such layer, or the samples do not fit the network.

        Examples:
            >>> from cnnrs import CNN, datasets, models
            >>> _, test = datasets.mnist_sample()
            >>> CNN(models.lenet5()).forward(test[:4], layer=-2).shape
            (4, 84)
        """
        snapshot, check = self._learner.snapshot, check_scale and self.check_scale
        index = snapshot.structure.last if layer is None else snapshot.structure.index(layer)
        outputs = partial(prediction.outputs_of, layer=index)
        return prediction.read_and_apply(outputs, snapshot, data, prepare, check)

    def predict(
        self,
        data: Any,
        path: FilePath | None = None,
        *,
        prepare: str | None = None,
        check_scale: bool = True,
    ) -> Any:
        """Predict each sample's label, tags, mask or values.

        A network that keeps its images' size takes images of any size, and works through large ones
        in tiles.

        Args:
            data: A `Dataset`, an array, an image file, a folder of them, a PIL image, or a list of
                files, arrays or PIL images.
            path: A file to which the predictions are also written as CSV, one sample a line. A
                label that a spreadsheet would run as a formula gets a `'` before it.
            prepare: "digit" makes a photograph of a handwritten digit look like MNIST's. It is for
                image files and PIL images. By default they are prepared as in training.
            check_scale: False turns the scale check off for this call.

        Returns:
            An array with one entry for each sample. A classifier gives labels as they were given in
            training, and a model of tags gives lists of the tags whose probability is over a half.
            A regressor gives values in the units and shape of its targets. Masks hold the training
            masks' own numbers, or positions in `classes` if those were colours. Masks and restored
            images have their inputs' sizes, and come in a list if the sizes differ.

        Raises:
            TypeError: If the samples are not real numbers.
            ValueError: If the samples do not fit the network, hold NaN or fail the scale check, if
                a file is not a readable image, or if `path` would replace an input.
            OSError: If a file cannot be opened or written.

        Examples:
            >>> from cnnrs import CNN, datasets, models
            >>> train, test = datasets.mnist_sample()
            >>> cnn = CNN(models.lenet5(), seed=0)
            >>> history = cnn.train(train, 2)
            >>> cnn.predict(test.images[:3]).tolist() == test.labels[:3].tolist()
            True
        """
        if path is not None:
            data, path = inputs.unpacked(data), file_path("path", path)
            check_output(path, "text", data, self._learner.sources)
        snapshot, check = self._learner.snapshot, check_scale and self.check_scale
        result = prediction.read_and_apply(prediction.predictions, snapshot, data, prepare, check)
        if path is not None:
            stacks = [one[None] for one in result] if isinstance(result, list) else [result]
            _native.write_atomically(path, b"".join(chain(*map(answer_lines, stacks))))
        return result

    def predict_proba(
        self, data: Any, *, prepare: str | None = None, check_scale: bool = True
    ) -> Any:
        """Predict the probability of each class or tag.

        The probabilities of a sample's or a pixel's classes sum to 1, so sigmoid outputs are
        divided by their sum. Each tag has an independent probability.

        Args:
            data: The samples, in any form that `predict` takes.
            prepare: As in `predict`.
            check_scale: False turns the scale check off for this call.

        Returns:
            A float32 array of shape (N, classes), or (N, height, width, classes) for masks, in the
            order of `classes`. Images of different sizes give a list of arrays.

        Raises:
            ValueError: If the model regresses, or the samples do not fit the network.

        Examples:
            >>> from cnnrs import CNN, datasets, models
            >>> _, test = datasets.mnist_sample()
            >>> CNN(models.lenet5()).predict_proba(test[:4]).shape
            (4, 10)
        """
        snapshot, check = self._learner.snapshot, check_scale and self.check_scale
        if not snapshot.task.count:
            raise snapshot.task.refusal("predict_proba", "predict")
        return prediction.read_and_apply(prediction.probabilities, snapshot, data, prepare, check)

    def predict_objects(self, data: Any, *, check_scale: bool = True) -> tuple[Any, Any]:
        """Predict each image's mask, and number the objects in it.

        An object is a connected component of one class other than the background. A model that has
        learned borders also separates objects that touch. This needs the `objects` extra.

        Args:
            data: The images, in any form that `predict` takes.
            check_scale: False turns the scale check off for this call.

        Returns:
            The masks as `predict` gives them, and int32 arrays of the same shapes that hold each
            pixel's object, counted from 1 in each image. The background is 0.

        Raises:
            ValueError: If the model does not segment, or the images do not fit the network.
            ImportError: If scikit-image is not installed.
        """
        snapshot, check = self._learner.snapshot, check_scale and self.check_scale
        return prediction.masks_and_objects(
            snapshot, read_input(snapshot, data, None, check), check
        )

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
        """Return images as the network will see them, before its normalisation.

        Args:
            source: An image file, a PIL image, a list of either, or a folder.
            prepare: As in `predict`.

        Returns:
            An array of shape (height, width, channels) for one image, or (N, height, width,
            channels) for a list or a folder.

        Raises:
            ValueError: If a file is not a readable image, or the model does not know the scale of
                its images.
            OSError: If a file cannot be opened.
        """
        source = inputs.unpacked(source)
        images = prepare_images(source, preparation_of(self._learner.snapshot, prepare))
        many = isinstance(source, list | tuple) or (
            isinstance(source, str | os.PathLike) and os.path.isdir(source)  # noqa: PTH112
        )
        return images if many else images[0]

    def evaluate(self, data: Dataset, *, check_scale: bool = True) -> Result:
        """Measure the model on labelled data.

        Args:
            data: The samples, with their labels, masks or target images.
            check_scale: False turns the scale check off for this call.

        Returns:
            The loss and the metrics of the model's task, which print as a table. They come as an
            `Evaluation` for classes, a `TagEvaluation`, a `MaskEvaluation`, a
            `RegressionEvaluation`, or an `ImageEvaluation` for restored images.

        Raises:
            TypeError: If `data` is not a `Dataset`.
            ValueError: If the data has no labels, has a label that the model does not know, or does
                not fit the network.

        Examples:
            >>> from cnnrs import CNN, datasets, models
            >>> train, test = datasets.mnist_sample()
            >>> cnn = CNN(models.lenet5(), seed=0)
            >>> history = cnn.train(train, 1)
            >>> result = cnn.evaluate(test)
            >>> result.accuracy > 0.85, result.confusion.shape
            (True, (10, 10))
        """
        require_dataset("the data", data)
        labelled, snapshot = read_samples(
            self._learner.snapshot, data, check_scale and self.check_scale
        )
        result = prediction.evaluate(snapshot, labelled)
        return tiled.with_input_psnr(result, labelled) if isinstance(labelled, Paired) else result

    def test(self, data: Dataset, *, check_scale: bool = True) -> float:
        """Measure the model's accuracy on labelled data.

        Args:
            data: The samples, with their labels or masks.
            check_scale: False turns the scale check off for this call.

        Returns:
            The share of the samples that are right, from 0 to 1. For masks it is the share of the
            labelled pixels.

        Raises:
            TypeError: If `data` is not a `Dataset`.
            ValueError: If the model regresses, or `evaluate` refuses the data.
        """
        if not (task := self._learner.snapshot.task).count:
            raise task.refusal("test", "evaluate")
        result = self.evaluate(data, check_scale=check_scale)
        assert not isinstance(result, RegressionEvaluation)
        return result.accuracy

    # Weights and files

    def with_output(
        self, layer: Layer, *, classes: Iterable[Any] | None = None, seed: int | None = None
    ) -> CNN:
        """Return a copy of the model with a new, untrained output layer, for transfer learning.

        The new layer replaces the model's output layer, or is appended if there is none. The copy
        keeps the other weights, the normalisation and the image preparation. It has the default
        loss and optimiser, and no frozen layers.

        Args:
            layer: A layer from `Layer.buildOutputLayer` or `Layer.buildPixelOutputLayer`.
            classes: The labels of the new outputs, as in `CNN`.
            seed: The seed of the new weights and of later draws, as in `CNN`.

        Returns:
            The new model. The original is unchanged.

        Raises:
            TypeError: If `layer` is not an output layer.
            ValueError: If `classes` does not match its outputs.

        Examples:
            >>> from cnnrs import CNN, Layer, models
            >>> output = Layer.buildOutputLayer(2, activation="softmax")
            >>> tuned = CNN(models.lenet5()).with_output(output, classes=["even", "odd"])
            >>> tuned.frozen = range(len(tuned.layers) - 1)  # Train the new layer alone.
            >>> tuned.classes
            ['even', 'odd']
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
        """Return copies of the weights and running statistics, in PyTorch's layouts.

        Returns:
            Float32 arrays, under keys that start with the layer's index, such as "1.weight". A
            fitted normalisation is there as "0.mean" and "0.std", and the scaling of a regression's
            targets as "target.mean" and "target.std".

        Examples:
            >>> from cnnrs import CNN, models
            >>> CNN(models.classic()).state_dict()["3.weight"].shape
            (12, 6, 5, 5)
        """
        return self._learner.snapshot.native.state()

    def load_state_dict(self, state: Mapping[str, Any], *, match: Match = "name") -> None:
        """Replace all the weights and running statistics. On an error, nothing changes.

        If the input's normalisation is not yet fitted and `state` has no "0.mean", the model takes
        its input unnormalised from then on.

        Args:
            state: Arrays or PyTorch tensors, by key.
            match: With "name", the keys are those of `state_dict`. With "order", `state` is the
                dict of an equivalent PyTorch model, whose layers are matched in order.

        Raises:
            TypeError: If `state` is not a dict of real numbers.
            ValueError: If a key is missing or unknown, a shape differs, or a value is not finite.
            BusyError: If the model is being trained.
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
        """Write the model to one safetensors file, with all that prediction needs.

        An existing file is replaced atomically. The optimiser and a loss function are not saved.

        Args:
            path: The file to write. Its suffix is usually ".cnn".

        Raises:
            ValueError: If the path is an image's name, or a data file that the model trained on.
            OSError: If the file cannot be written.

        Examples:
            >>> from cnnrs import CNN, models
            >>> CNN(models.lenet5(classes=2), classes=["cat", "dog"]).saveModel("pets.cnn")
            >>> CNN.loadModel("pets.cnn").classes
            ['cat', 'dog']
        """
        check_output(path := file_path("path", path), "model", self._learner.sources)
        ModelFile(self._learner.snapshot).write(path)
        self._learner.sources |= {Path(path).absolute()}

    @classmethod
    def loadModel(cls, path: FilePath) -> CNN:
        """Read a model from a file. Loading never runs code from the file.

        Args:
            path: A file that `saveModel` wrote, or a checkpoint, which brings its optimiser too.

        Returns:
            The model, ready to predict or to train further.

        Raises:
            ValueError: If the file is damaged, is in another format, is from a newer cnnrs, or
                describes a network past a limit.
            OSError: If the file cannot be read.
        """
        cnn, path = cls.__new__(cls), file_path("path", path)
        cnn._learner, cnn.check_scale = Learner.of(ModelFile.read(path)), True
        cnn._learner.sources |= {Path(path).absolute()}
        return cnn

    def to_onnx(self, path: FilePath) -> None:
        """Write the model as an ONNX graph of opset 17. This needs the `onnx` extra.

        The graph's input, "images", is unnormalised float32 of shape (N, channels, height, width).
        Its output, "outputs", is what `forward` returns, but with maps channels first. The file's
        metadata holds the classes and the image preparation.

        Args:
            path: The file to write. An existing one is replaced atomically.

        Raises:
            ValueError: If the path is an image's name, the model's own file or its training data.
            OSError: If the file cannot be written.
            ImportError: If onnx is not installed.

        Examples:
            >>> from cnnrs import CNN, models
            >>> cnn = CNN(models.lenet5())
            >>> cnn.to_onnx("lenet5.onnx")
            >>> CNN.from_onnx("lenet5.onnx").layers == cnn.layers
            True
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
        """Read a model from an ONNX file. This needs the `onnx` extra.

        The graph must have one output, and one input that is a batch of images, signals or rows.
        The model takes its images channels last, whichever way the graph does. A file from
        `to_onnx` comes back as the model that was written.

        Args:
            path: The ONNX file. Its weights may be in an external data file beside it.
            output: What the graph gives, which decides the loss: "softmax" or "sigmoid" for logits
                that need that activation, or "linear" for values to regress on. It is required if
                the graph ends in no activation.
            normalize: The `(mean, std)` that the original's data pipeline applied to values from 0
                to 1, each one number or one for each channel. With it, the model takes values from
                0 to 1, and reads image files. Without it, the model takes arrays as the original
                did, and refuses files until its `preparation` is set.
            size: The height and width of the input layer, if the graph leaves them free.
            channels_last: Whether the graph's input has its channels last. It is required only if
                the graph does not show that.
            **options: Further arguments of `CNN`, such as `classes`, `batch_size` and `loss`.

        Returns:
            A model that computes what the graph does, and that can be trained further.

        Raises:
            ValueError: If the file is not valid ONNX, a required argument is missing, or cnnrs
                cannot represent a node exactly. The message names the node.
            OSError: If the file cannot be read.
            ImportError: If onnx is not installed.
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
        """Convert a PyTorch module, which is left as it was. This needs the `torch` extra.

        The model computes what the module does, and trains as it would, with its batch norms,
        dropout and frozen parameters. It takes its images channels last.

        Args:
            module: A `torch.nn.Module` with one input.
            example: A tensor that shows the input's shape: (N, channels, height, width), (N,
                channels, length) or (N, values).
            output: What the module gives, as in `from_onnx`.
            normalize: What its data pipeline did to the pixels, as in `from_onnx`.
            **options: Further arguments of `CNN`, such as `classes`, `batch_size` and `loss`.

        Returns:
            The model. Its layers with weights have the names of the module's parts.

        Raises:
            ValueError: If the module uses an operator that cnnrs lacks, or the model would train
                differently, as with weights that are used in two places.
            ImportError: If torch or onnx is not installed.
        """
        from cnnrs.interop.torch_module import from_module

        return from_module(cls, module, example, output, normalize, options)

    def to_torch(self, module: Any) -> None:
        """Copy the weights and running statistics back into a PyTorch module.

        Arrays are matched by their layers' names. The input's normalisation is not copied.

        Args:
            module: The module that `from_torch` converted, or another of the same class.

        Raises:
            ValueError: If the module does not match the model. Nothing is copied then.
            ImportError: If torch is not installed.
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
        """The layers, starting with the input. `CNN(cnn.layers)` makes a new model of them."""
        return tuple(map(Layer, self._learner.snapshot.structure.layers))

    @property
    def input_shape(self) -> tuple[int, ...]:
        """The height, width and channels of the input layer."""
        return self._learner.snapshot.structure.input

    @property
    def classes(self) -> list[Label] | None:
        """The label of each class or tag in the order of the outputs, or None for a regressor."""
        return list(self._learner.snapshot.task.classes) or None

    @property
    def coding(self) -> dict[str, Any] | None:
        """How its first training masks or target images were saved, or None if it had none.

        For masks the dict has their `classes`, `form`, any `palette`, the values to `ignore`,
        whether they numbered `instances`, and their `suffix`. For target images it has their
        `dtype` and `channels`.
        """
        return copy.deepcopy(self._learner.snapshot.metadata.coding)

    @property
    def history(self) -> History | None:
        """The metrics of the latest training that finished, or None. A model file keeps them.

        Times and the losses of single steps are left out, as is a run of over 10,000 epochs.
        """
        curves = self._learner.snapshot.metadata.history
        return None if curves is None else History.from_curves(curves)

    @property
    def batch_size(self) -> int:
        """The number of samples in a training step. It can be set."""
        return self._learner.snapshot.native.batch_size

    @batch_size.setter
    def batch_size(self, size: int) -> None:
        with self._learner.held() as learner:
            learner.snapshot = learner.snapshot.with_batch_size(size)

    @property
    def loss(self) -> Loss:
        """The loss that the model trains on. It can be set, and None restores the default.

        Every loss is averaged over the batch. These are the names:

        - "cross_entropy" follows a softmax. For masks it is the mean over the labelled pixels.
        - "cross_entropy+dice" is for masks. It adds 1 less each image's mean soft Dice score.
        - "binary_cross_entropy" is the mean over independent sigmoids, which makes them tags.
          They stay tags if you then set a function, and the other names are refused.
        - "squared_error" is half the squared error, summed over the outputs.
        - "absolute_error" and "huber" are PyTorch's `L1Loss` and `HuberLoss`.

        A function is called as `loss(outputs, targets)` with a batch's NumPy arrays. It returns the
        batch's loss, and the gradient of that with respect to `outputs`. The targets are class
        numbers for classes and masks, 0 and 1 for tags, and otherwise your own values. Those are
        scaled only if the model first trained on a named loss, whose units its outputs keep. An
        exception in the function ends the call, and the model keeps the steps before it. A model
        file does not keep a function, so set it again after loading.
        """
        return self._learner.snapshot.loss

    @loss.setter
    def loss(self, loss: Loss | None) -> None:
        with self._learner.held() as learner:
            learner.snapshot = learner.snapshot.with_loss(loss)

    @property
    def optimizer(self) -> Optimizer:
        """The optimiser. It can be set, even in a callback, and None restores the default.

        A new optimiser of the same kind carries on with the old one's moments.
        """
        return self._learner.optimizer

    @optimizer.setter
    def optimizer(self, optimizer: Optimizer | None) -> None:
        with self._learner.held(in_callback=True) as learner:
            learner.configure(optimizer=optimizer)

    @property
    def threads(self) -> int:
        """The most threads that the model uses. It can be set, and None means every core."""
        return self._learner.snapshot.native.threads

    @threads.setter
    def threads(self, threads: int | None) -> None:
        with self._learner.held() as learner:
            learner.configure(threads=threads)

    @property
    def frozen(self) -> tuple[int, ...]:
        """The indices of the layers whose weights and running statistics training leaves alone.

        It can be set to any indices or names of layers, and a model file keeps it.
        """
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
        """How image files become the model's input. Training on files records it. It can be set.

        Raises:
            ValueError: If the model was imported, and does not yet know the scale of its images.
        """
        return preparation_of(self._learner.snapshot)

    @preparation.setter
    def preparation(self, preparation: Preparation) -> None:
        if not isinstance(preparation, Preparation):
            raise wrong_type("preparation", "a cnnrs.Preparation", preparation)
        with self._learner.held() as learner:
            learner.snapshot = state_preparation(learner.snapshot, preparation)

    def _tune(
        self, simd: str | None = None, force: Iterable[str] | None = None, profile: bool = False
    ) -> None:
        """For tests and benchmarks: choose the SIMD level, force paths, or time each step."""
        self._learner.configure(simd=simd, force=tuple(force or ()), profile=profile)

    @property
    def operations(self) -> int:
        """The floating-point operations to predict one image, counted as direct convolution."""
        return sum(node["operations"] for node in self._learner.snapshot.structure.nodes)

    @property
    def training_operations(self) -> int:
        """The floating-point operations to train on one image.

        That is three times `operations`, less the first layer's gradient for its input.
        """
        counts = [node["operations"] for node in self._learner.snapshot.structure.nodes]
        return 3 * self.operations - int(next(filter(None, counts), 0))

    def stages(self, batch: int | None = None, training: bool = False) -> list[str]:
        """Describe the kernels that the engine chooses for this network.

        Args:
            batch: The number of images to plan for. The default is `batch_size`.
            training: Whether to describe a training step, or else a prediction.

        Returns:
            One line for each stage, in the order in which they run.

        Raises:
            ValueError: If `batch` is below 1.
        """
        images = self.batch_size if batch is None else count("batch", batch, 1)
        if not training:
            return self._learner.snapshot.native.stages(images)
        with self._learner.held(in_callback=True) as learner:
            return learner.trainer.stages(learner.snapshot.native, self.frozen, images)

    def summary(self, *, stages: bool = False) -> str:
        """Describe the layers, with each one's output shape, parameters and operations.

        Args:
            stages: Whether to add the engine's `stages`, for training and for prediction.

        Returns:
            A table, as text.

        Examples:
            >>> from cnnrs import CNN, models
            >>> CNN(models.classic()).summary().splitlines()[-1]
            '3,898 parameters, ... operations to predict an image'
        """
        parts = [repr(self)]
        for title, training in [("training", True), ("prediction", False)] if stages else []:
            parts.append("\n  ".join([f"{title}:", *self.stages(training=training)]))
        return Summary("\n\n".join(parts))

    def _table(self) -> Table:
        return layer_table(self._learner.snapshot.structure, self.frozen)
