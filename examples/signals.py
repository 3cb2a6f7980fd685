"""Trains a 1-D network, whose input has a height of 1, to tell four noisy waveforms apart."""

import numpy as np
from seeds import arguments, report

from cnnrs import CNN, Dataset, Layer, LayerBuilder, Size

WAVES = {
    "sine": lambda phase: np.sin(2 * np.pi * phase),
    "square": lambda phase: np.sign(phase - 0.5),
    "sawtooth": lambda phase: 2 * phase - 1,
    "pulse": lambda phase: 2.0 * (phase < 0.15) - 1,
}
options = arguments(__doc__).parse_args()
random = np.random.default_rng(0)
labels = random.choice(list(WAVES), 4000)
phases = (random.uniform(3, 12, (4000, 1)) * np.linspace(0, 1, 256) + random.random((4000, 1))) % 1
signals = np.array([WAVES[label](phase) for label, phase in zip(labels, phases, strict=True)])
signals = signals * random.uniform(0.5, 1.5, (4000, 1)) + random.normal(0, 0.3, signals.shape)
train, test = Dataset(signals, labels).split(0.25)

builder = LayerBuilder([Layer.buildInputLayer(Size(1, 256))])
for maps in (16, 32, 32):
    builder.addLayer(Layer.buildConvLayer(maps, Size(1, 7), activation="relu", batch_norm=True))
    builder.addLayer(Layer.buildSampLayer(Size(1, 2), mode="max"))
builder.addLayer(Layer.buildGlobalSampLayer())
builder.addLayer(Layer.buildOutputLayer(4, activation="softmax"))


def accuracy(seed: int) -> float:
    cnn = CNN(builder, seed=seed, threads=options.threads)
    cnn.train(train, 8)
    return cnn.test(test)


report("accuracy", options.seeds, accuracy)
