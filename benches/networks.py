"""The networks that have names, and the ratios that each must reach."""

import argparse
from collections.abc import Iterable
from functools import cache

from arena import TASKS, Arena
from cases import Case, Published

from cnnrs import Layer, models

WIDE_DENSE = (
    Layer.buildInputLayer(32, channels=3),
    Layer.buildDenseLayer(2048, activation="relu"),
    Layer.buildDenseLayer(1024, activation="relu"),
    Layer.buildOutputLayer(10, activation="softmax"),
)
SMALL = {
    case.name: case
    for case in (
        Case("classic", models.classic().layers, 50),
        Case("lenet5", models.lenet5().layers, 64),
        Case("convnet", models.convnet().layers, 128),
        Case("vgg", models.vgg().layers, 128),
        Case("dense", WIDE_DENSE, 128),
    )
}
# Batch sizes. All but `unet` are timm's networks.
PUBLISHED = {
    "mobilenetv3_small_100": 32,
    "mobilenetv3_large_100": 16,
    "efficientnet_b0": 16,
    "convnext_atto": 16,
    "resnet18": 16,
    "resnet50": 8,
    "unet": 8,
}
OTHER_BATCH = 16
GROUPS = {"small": list(SMALL), "published": list(PUBLISHED)}
LIBRARIES = ("timm:", "torchvision:")

# In training, in batches and on one image.
TARGETS = {
    "classic": (6, 2.5, 2.5),
    "lenet5": (7, 2, 2),
    "convnet": (3.8, 2, 1.8),
    "vgg": (2.9, 2.5, 1.9),
    "dense": (1.3, 1, 1),
    "mobilenetv3_small_100": (2, 1.4, 1.2),
    "mobilenetv3_large_100": (2, 1.25, 1.2),
    "efficientnet_b0": (1.8, 1.4, 1.2),
    "convnext_atto": (1.5, 1.3, 1.2),
    "resnet18": (2.4, 2, 1.6),
    "resnet50": (1.6, 1.3, 1.2),
    "unet": (2.8, 2.2, 1.8),
}
OTHER_TARGETS = (1.8, 1.2, 1)


def target(name: str, task: str) -> float:
    """The ratio to the fastest peer that a network must reach."""
    return TARGETS.get(name, OTHER_TARGETS)[TASKS.index(task)]


@cache
def named_case(name: str, arena: Arena) -> Case:
    """A published network is converted in PyTorch's process, so that ours never imports that."""
    if name in SMALL:
        return SMALL[name]
    source = name if name == "unet" or name.startswith(LIBRARIES) else f"timm:{name}"
    file = arena.file(name, ".cnn")
    layers = arena.ask("pytorch", "call", "convert", source, file)
    batch = PUBLISHED.get(name, OTHER_BATCH)
    return Published(name, layers, batch, batch, source=source, file=file)


def add_networks_argument(parser: argparse.ArgumentParser, default: Iterable[str]) -> None:
    """The option that chooses networks, as a list of their names."""
    known = ", ".join([*GROUPS, *SMALL, *PUBLISHED, *(f"{prefix}NAME" for prefix in LIBRARIES)])

    class Expand(argparse.Action):
        def __call__(self, parser, namespace, words, option_string=None) -> None:
            names = [name for word in words for name in GROUPS.get(word, [word])]
            for name in names:
                if name not in SMALL | PUBLISHED and not name.startswith(LIBRARIES):
                    parser.error(f"{name} is none of {known}")
            namespace.networks = list(dict.fromkeys(names))

    parser.add_argument("--networks", nargs="+", action=Expand, default=list(default), help=known)
