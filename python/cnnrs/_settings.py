"""The part of `CNN` that holds its settings and describes it."""

from __future__ import annotations

from collections.abc import Iterable
from typing import TYPE_CHECKING

from cnnrs._checks import count, wrong_type
from cnnrs._summary import Summary, layer_table
from cnnrs._tables import Printable, Table
from cnnrs.data import Preparation
from cnnrs.data.labels import Label
from cnnrs.layers import Layer
from cnnrs.optim import Optimizer
from cnnrs.training.history import History
from cnnrs.training.learner import Learner

_SETTINGS = ("optimizer", "batch_size", "threads", "frozen", "preparation", "check_scale")
# What other libraries call a setting, and how it is made here.
_ELSEWHERE = {
    "learning_rate lr rate alpha momentum weight_decay optimiser scheduler": (
        "Set cnn.optimizer, as in cnn.optimizer = optim.AdamW(0.001)"
    ),
    "trainable requires_grad freeze": "Set cnn.frozen to the indices of layers that must not learn",
    "n_jobs num_threads workers": "Set cnn.threads",
    "epochs num_epochs": "Pass it to train, as in cnn.train(data, 5)",
    "validation shuffle label_smoothing class_weight clip_norm augment early_stopping checkpoint": (
        "Pass it to train, as in cnn.train(data, 5, {name}=...)"
    ),
    "classes seed": "Pass it when the model is made, as in CNN(layers, {name}=...)",
}


def _no_such_setting(name: str) -> AttributeError:
    from difflib import get_close_matches

    advice = {word: text for words, text in _ELSEWHERE.items() for word in words.split()}
    advice |= {setting: f"Set cnn.{setting}" for setting in _SETTINGS}
    nearest = [advice[word].format(name=word) for word in get_close_matches(name, advice, 1, 0.8)]
    listed = f"The settings are {', '.join(_SETTINGS)}"
    return AttributeError(". ".join([f"{name} is not a setting of a CNN", *nearest, listed]))


class WithSettings(Printable):
    """A model's settings and summary."""

    _learner: Learner

    # Hidden from type checkers, which would otherwise let any name be set.
    if not TYPE_CHECKING:

        def __setattr__(self, name: str, value: object) -> None:
            # A user's subclass may have attributes of its own.
            is_ours = type(self).__module__.startswith("cnnrs.")
            if is_ours and name not in _SETTINGS and not name.startswith("_"):
                raise _no_such_setting(name)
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
        """The label of each output, or None if the network regresses."""
        return list(self._learner.snapshot.classes) or None

    @property
    def history(self) -> History | None:
        """The learning curves of the latest training that finished. A model file keeps them."""
        curves = self._learner.snapshot.knowledge["history"]
        return None if curves is None else History.from_curves(curves)

    @property
    def batch_size(self) -> int:
        """Samples in a training step. It can be set."""
        return int(self._learner.snapshot.knowledge["batch_size"])

    @batch_size.setter
    def batch_size(self, size: int) -> None:
        with self._learner.held() as learner:
            native = learner.snapshot.native.with_knowledge(batch_size=count("batch_size", size, 1))
            learner.snapshot = learner.snapshot.successor(native)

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
        """The indices of the layers that keep their weights and statistics. It can be set."""
        return self._learner.settings.frozen

    @frozen.setter
    def frozen(self, layers: Iterable[int]) -> None:
        if not isinstance(layers, Iterable):
            raise wrong_type("frozen", "the layers' indices, such as range(3) or ()", layers)
        with self._learner.held() as learner:
            learner.configure(frozen=tuple(sorted({self._index(layer) for layer in layers})))

    @property
    def preparation(self) -> Preparation:
        """How image files become its input. Training on files records this; it can also be set."""
        return self._learner.snapshot.preparation()

    @preparation.setter
    def preparation(self, preparation: Preparation) -> None:
        if not isinstance(preparation, Preparation):
            raise wrong_type("preparation", "a cnnrs.Preparation", preparation)
        with self._learner.held() as learner:
            if preparation.shape != (shape := learner.snapshot.structure.input):
                raise ValueError(f"images prepared as {preparation.shape} do not fit {shape}")
            snapshot = learner.snapshot.told(preparation=preparation.to_dict())
            # For weights that came without a range, the stated white is the best guide to it.
            if not (snapshot.knowledge["value_range"] or snapshot.knowledge["input_pending"]):
                stated = {"low": 0, "high": preparation.white}
                snapshot = snapshot.told(value_range=None if preparation.keep == "all" else stated)
            learner.snapshot = snapshot

    def _index(self, layer: int) -> int:
        total = len(self._learner.snapshot.structure.layers)
        if not -total <= count("layer", layer, -(2**63)) < total:
            raise ValueError(f"there is no layer {layer}: they run from 0 to {total - 1}")
        return int(layer) % total

    def _tune(self, simd: str | None = None, force: Iterable[str] | None = None) -> None:
        """For tests and benchmarks: choose the SIMD level, and paths for the planner to take."""
        self._learner.configure(simd=simd, force=tuple(force or ()))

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
            return learner.trainer.stages(learner.snapshot.native, images)

    def summary(self, *, stages: bool = False) -> str:
        """Return each layer's shape, parameters and operations; with `stages`, also the plans."""
        parts = [repr(self)]
        for title, training in [("training", True), ("prediction", False)] if stages else []:
            parts.append("\n  ".join([f"{title}:", *self.stages(training=training)]))
        return Summary("\n\n".join(parts))

    def _table(self) -> Table:
        return layer_table(self._learner.snapshot.structure, self.frozen)
