"""PyTorch: channels last, a fused optimiser, and max-pooling before an in-place ReLU."""

import os
import time
import warnings
from collections.abc import Callable
from math import ceil
from pathlib import Path

import architectures
import torch
from cases import (
    ADAM_RATE,
    RECIPE_OPTIONS,
    RECIPE_SMOOTHING,
    RECIPE_WARM_UP,
    SGD_RATE,
    Case,
    Labelled,
    Published,
    Recipe,
    standardised,
)
from torch import Tensor, nn
from torch.nn import functional
from torch.optim.swa_utils import update_bn
from torch_model import build_module, half_squared_error

from cnnrs import CNN, Dataset, Layer, datasets
from contenders import CORES, Work

COMPILED = "BENCH_TORCH_COMPILE" in os.environ
torch.set_flush_denormal(True)
torch.set_num_threads(CORES)


def module_of(case: Case, pool_first: bool) -> nn.Module:
    """A published network as its authors wrote it, and any other as the twin of our layers."""
    if isinstance(case, Published):
        return architectures.create(case.source)[0]
    return build_module(case.descriptions, pool_first)


class Trainer:
    """A network, its optimiser and its training step."""

    def __init__(self, case: Case, smoothing: float = 0.0, pool_first: bool = True) -> None:
        self.case, self.smoothing = case, smoothing
        self.model = module_of(case, pool_first)
        self.model.to(memory_format=torch.channels_last)
        method, rate = (
            (torch.optim.Adam, ADAM_RATE) if case.softmax else (torch.optim.SGD, SGD_RATE)
        )
        self.optimizer = method(self.model.parameters(), rate, fused=True)
        self.softmax, self.classes = case.softmax, case.classes
        self.full_batch_loss: Callable[[Tensor, Tensor], Tensor] = self.loss
        if COMPILED:
            torch.compiler.reset()
            self.full_batch_loss = torch.compile(self.loss, dynamic=False, fullgraph=True)

    def loss(self, images: Tensor, labels: Tensor) -> Tensor:
        """The loss of normalised (N, H, W, C) images."""
        outputs = self.model(images.permute(0, 3, 1, 2))
        if self.softmax:
            return functional.cross_entropy(outputs, labels, label_smoothing=self.smoothing)
        return half_squared_error(outputs, functional.one_hot(labels, self.classes).float())

    def backward(self, images: Tensor, labels: Tensor) -> None:
        """Fills in the gradients; a short last batch is not worth a second compilation."""
        self.optimizer.zero_grad()
        loss = self.full_batch_loss if len(images) == self.case.batch else self.loss
        loss(images, labels).backward()

    def step(self, images: Tensor, labels: Tensor, rows: Tensor) -> None:
        """Trains on the given rows."""
        self.backward(images.index_select(0, rows), labels.index_select(0, rows))
        self.optimizer.step()


def arrays(case: Case, data: Dataset) -> Labelled:
    """A data set's images as (N, H, W, C), and its labels."""
    return data.images.reshape(-1, *case.shape), data.labels


def tensors(data: Labelled, like: Labelled) -> tuple[Tensor, Tensor]:
    """Standardised images and their labels."""
    return torch.from_numpy(standardised(data[0], like[0])), torch.tensor(data[1]).long()


def training(case: Case) -> list[Work]:
    """Steps over shuffled rows."""
    trainer, data = Trainer(case), case.random_data()
    images, labels = tensors(data, data)

    def work(steps: int) -> None:
        for rows in (torch.randperm(steps * case.batch) % len(images)).split(case.batch):
            trainer.step(images, labels, rows)

    return [work]


def recipe_trainer(recipe: Recipe) -> Trainer:
    """A trainer with the recipes' loss and optimiser."""
    trainer = Trainer(recipe.case, RECIPE_SMOOTHING)
    trainer.optimizer = torch.optim.AdamW(trainer.model.parameters(), fused=True, **RECIPE_OPTIONS)
    return trainer


def fit(recipe: Recipe, folder: Path | None, seed: int) -> tuple[float, float]:
    """Seconds of training, compilation apart, and the test accuracy that they bought."""
    torch.manual_seed(seed)
    batch, trainer = recipe.case.batch, recipe_trainer(recipe)
    train, test = (arrays(recipe.case, part) for part in getattr(datasets, recipe.dataset)(folder))
    images, labels = tensors(train, train)
    schedule = torch.optim.lr_scheduler.OneCycleLR(
        trainer.optimizer,
        recipe.peak_rate,
        total_steps=recipe.epochs * ceil(len(images) / batch),
        pct_start=RECIPE_WARM_UP,
        anneal_strategy="linear",
        cycle_momentum=False,
    )
    trainer.backward(images[:batch].clone(), labels[:batch].clone())
    start = time.perf_counter()
    for _ in range(recipe.epochs):
        for rows in torch.randperm(len(images)).split(batch):
            trainer.step(images, labels, rows)
            schedule.step()
    seconds = time.perf_counter() - start
    return seconds, accuracy(trainer.model, *tensors(test, train))


@torch.no_grad()
def accuracy(model: nn.Module, images: Tensor, labels: Tensor) -> float:
    """The share of images that get their label."""
    model.eval()
    outputs = torch.cat([model(part.permute(0, 3, 1, 2)) for part in images.split(250)])
    return (outputs.argmax(1) == labels).float().mean().item()


def one_epoch(case: Case, folder: Path | None, count: int | None) -> None:
    """Trains on `count` random images, or else on MNIST, keeping them as bytes."""
    images, labels = case.random_data(count) if count else arrays(case, datasets.mnist(folder)[0])
    trainer = Trainer(case)
    for rows in torch.randperm(len(images)).split(case.batch):
        pixels = torch.from_numpy(images[rows.numpy()]) / 255
        trainer.backward(pixels, torch.from_numpy(labels[rows.numpy()]).long())
        trainer.optimizer.step()


def convert(source: str, path: Path) -> tuple[Layer, ...]:
    """Saves a published network as a cnnrs model, and returns its layers."""
    module, shape = architectures.create(source)
    cnn = CNN.from_torch(module, torch.zeros(2, *shape), output="softmax")
    cnn.saveModel(path)
    return cnn.layers


def export(case: Case, path: Path) -> None:
    """Writes the network with an open batch size, which each runtime fixes before it plans."""
    trainer, data = Trainer(case, pool_first=False), case.random_data(2)
    images, labels = tensors(data, data)
    # In an untrained network, weights that start at zero are shared and values fade to denormals.
    trainer.step(images, labels, torch.arange(2))
    update_bn([images := images.permute(0, 3, 1, 2)], trainer.model)
    model = nn.Sequential(trainer.model, *[nn.Softmax(1)] * case.softmax).eval()
    names = {"input_names": ["images"], "dynamic_axes": {"images": {0: "batch"}}}
    # The tracing exporter is deprecated, but takes a fraction of the other's time.
    with warnings.catch_warnings(action="ignore"):
        torch.onnx.export(model, (images,), path, dynamo=False, **names)
