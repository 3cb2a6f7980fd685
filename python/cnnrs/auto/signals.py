"""A network and its augmentation for signals, by whether the label depends on where things are."""

from __future__ import annotations

import numpy as np

from cnnrs._arrays import Shape, shaped
from cnnrs.data import Dataset
from cnnrs.data.labels import class_numbers
from cnnrs.layers import Layer, LayerBuilder
from cnnrs.training import Augment

LEAST_STEPS = 600
LEAST_BATCH = 16
RATE = 0.01

_MAPS = (32, 48, 64, 64)
_POSITION_MAPS = 32
_FEW_SAMPLES = 1000
_SHORT = 50
_SAMPLES_COMPARED = 200
_VALUES_COMPARED = 4096


def is_signal(shape: Shape) -> bool:
    """Tell whether samples of (height, width, channels) are signals."""
    return shape[0] == 1 < shape[1]


def plan(data: Dataset, shape: Shape, output: Layer) -> tuple[LayerBuilder, Augment]:
    """Return the layers, which end in `output`, and the changes to make to training signals."""
    length, activation = shape[1], output.to_dict()["activation"]
    # A gap could hide the very thing that is measured or tagged, or a short signal's one clue.
    if activation != "softmax" or length < _SHORT:
        return network(shape, output, keeps_positions=True), Augment()
    gap = length // 12
    if len(data) >= _FEW_SAMPLES or may_need_positions(data, shape):
        return network(shape, output, keeps_positions=True), Augment(cutout=gap)
    return network(shape, output, keeps_positions=False), Augment(shift=length // 25, cutout=gap)


def network(shape: Shape, output: Layer, *, keeps_positions: bool) -> LayerBuilder:
    """Return convolutions at four scales, whose means over the whole signal the output reads.

    With `keeps_positions` it also reads a branch that keeps positions. That branch soon
    overfits a small data set, so it is left out where it is not needed.
    """
    _, length, channels = shape
    layers = LayerBuilder([Layer.buildInputLayer((1, length), channels=channels)])
    # Random kernels see little but the level of a smooth signal, so its slope is given as well.
    pair_mean = Layer.buildSampLayer((1, 2), stride=1, padding="same", count_padding=False)
    negated = Layer.buildScaleLayer(-1, learned=False)
    layers.addLayer(Layer.buildResidualLayer([pair_mean, negated], activation="linear"))
    layers.addLayer(Layer.buildNormLayer(eps=1e-8))
    layers.addLayer(Layer.buildConcatLayer(), inputs=[0, -1])
    scales: list[int] = []
    for maps in _MAPS:
        if scales and length > 16:
            length = _pool(layers, length, 4 if length > 600 else 2)
        layers.addLayer(_conv(maps, 7))
        scales.append(len(layers) - 1)
    vectors = []
    if keeps_positions:
        while length > 4:
            if (length := _pool(layers, length, 2)) > 4:
                layers.addLayer(_conv(_POSITION_MAPS, 3))
        layers.addLayer(Layer.buildDenseLayer(_POSITION_MAPS, activation="relu", batch_norm=True))
        vectors.append(len(layers) - 1)
    for scale in scales:
        layers.addLayer(Layer.buildGlobalSampLayer(), inputs=scale)
        vectors.append(len(layers) - 1)
    layers.addLayer(Layer.buildConcatLayer(), inputs=vectors)
    if output.to_dict()["activation"] != "linear":
        layers.addLayer(Layer.buildDropoutLayer(0.3))
    return layers.addLayer(output)


def _conv(maps: int, reach: int) -> Layer:
    return Layer.buildConvLayer(
        maps, (1, reach), activation="relu", padding="same", batch_norm=True
    )


def _pool(layers: LayerBuilder, length: int, window: int) -> int:
    layers.addLayer(Layer.buildSampLayer((1, window), mode="max", padding="same"))
    return -(-length // window)


def may_need_positions(data: Dataset, shape: Shape) -> bool:
    """Tell whether classes may differ by where things are, and not by their shapes alone.

    Each sample is matched with its nearest neighbour, once as it lies and once free to slide.
    Positions are not needed if sliding finds its class more often than chance, and about as often.
    """
    some = data[np.random.default_rng(0).permutation(len(data))[:_SAMPLES_COMPARED]]
    if (found := class_numbers(some.labels)) is None:
        return True
    classes = found[1]
    fixed, sliding = (classes[nearest] == classes for nearest in _neighbours(some, shape))
    chance = np.square(np.bincount(classes) / len(classes)).sum()
    # Both limits are two standard deviations of a count.
    beats_chance = sliding.mean() > chance + 2 * np.sqrt(chance * (1 - chance) / len(classes))
    loses = fixed.sum() - sliding.sum() > 2 * np.sqrt((fixed != sliding).sum())
    return bool(loses or not beats_chance)


def _neighbours(data: Dataset, shape: Shape) -> np.ndarray:
    """Return each sample's nearest other: as they lie, and at the best circular shift."""
    step = -(-shape[1] // _VALUES_COMPARED)
    starts = np.arange(0, shape[1], step)
    signals = np.concatenate(
        [
            np.add.reduceat(shaped(data[row].images, shape)[:, 0], starts, axis=1, dtype=float)
            for row in range(len(data))
        ]
    )
    signals -= signals.mean(axis=(0, 1))
    spread = signals.std(axis=(0, 1))
    signals = (signals / np.where(spread > 0, spread, 1)).astype(np.float32)
    spectra, energies = np.fft.rfft(signals, axis=1), np.square(signals).sum(axis=(1, 2))
    nearest = np.empty((2, len(signals)), np.intp)
    for row, own in enumerate(spectra):
        products = np.fft.irfft(np.einsum("nfc,fc->nf", spectra, own.conj()), len(starts))
        distances = energies[:, None] - 2 * products
        distances[row] = np.inf
        nearest[:, row] = distances[:, 0].argmin(), distances.min(axis=1).argmin()
    return nearest
