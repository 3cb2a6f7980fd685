"""Trains a network with no output layer to turn noisy digits into clean ones."""

import numpy as np
from seeds import arguments, report

from cnnrs import CNN, Dataset, Layer, LayerBuilder, datasets

options = arguments(__doc__).parse_args()
random = np.random.default_rng(0)
train, test = (
    Dataset(part.images + random.normal(0, 64, part.images.shape), part.images)
    for part in datasets.mnist_sample()
)
noise = np.sqrt(np.mean((test.images - test.labels) ** 2))

builder = LayerBuilder([Layer.buildInputLayer(28)])
builder.addLayer(Layer.buildConvLayer(16, 5, activation="relu", padding="same"))
builder.addLayer(Layer.buildConvLayer(16, 3, activation="relu", padding="same"))
builder.addLayer(Layer.buildConvLayer(1, 3, activation="linear", padding="same"))


def error_left(seed: int) -> float:
    cnn = CNN(builder, seed=seed, threads=options.threads)
    cnn.train(train, 3)
    return float(np.sqrt(np.mean((cnn.predict(test) - test.labels) ** 2)) / noise)


report("share of the noisy input's root mean square error", options.seeds, error_left)
