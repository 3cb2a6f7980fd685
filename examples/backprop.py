"""Trains a fully connected 9-5-3 network on three noisy patterns, and prints its deltas."""

import numpy as np

from cnnrs import CNN, Dataset, Layer, LayerBuilder, Size

patterns = {
    "cross": [[1, 0, 1], [0, 1, 0], [1, 0, 1]],
    "plus": [[0, 1, 0], [1, 1, 1], [0, 1, 0]],
    "ring": [[1, 1, 1], [1, 0, 1], [1, 1, 1]],
}
random = np.random.default_rng(0)
labels = random.choice(list(patterns), 600)
images = np.array([patterns[label] for label in labels]) + random.normal(0, 0.25, (600, 3, 3))
train, test = Dataset(images, labels).split(0.25)

builder = LayerBuilder()
builder.addLayer(Layer.buildInputLayer(Size(3, 3)))
builder.addLayer(Layer.buildDenseLayer(5))
builder.addLayer(Layer.buildOutputLayer(3))
cnn = CNN(builder, 10, seed=0)
cnn.train(train, 20)
print(f"accuracy {cnn.test(test):.4f}")

with np.printoptions(precision=3, suppress=True):
    for index, (output, delta) in enumerate(cnn.trace(test[:1])):
        print(f"layer {index}\n  output {output.ravel()}\n  delta  {delta.ravel()}")
