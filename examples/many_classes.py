"""Classifies 3,000 made-up characters, about as many classes as written Chinese needs."""

import numpy as np
from seeds import arguments, report

from cnnrs import CNN, Dataset, models

CLASSES, EACH, SIDE = 3000, 12, 28
options = arguments(__doc__).parse_args()
random = np.random.default_rng(0)

# Each sample moves the ends of its character's strokes a little, as a hand would.
labels = np.repeat(np.arange(CLASSES), EACH)
ends = random.uniform(3, SIDE - 4, (CLASSES, 8, 2, 2))[labels]
ends += random.normal(0, 0.7, ends.shape)
images = np.zeros((len(labels), SIDE, SIDE), np.uint8)
for along in np.linspace(0, 1, 32):
    points = (ends[:, :, 0] * along + ends[:, :, 1] * (1 - along)).round().clip(0, SIDE - 1)
    rows, columns = points.astype(int).transpose(2, 0, 1)
    images[np.arange(len(labels))[:, None], rows, columns] = 255
train, test = Dataset(images, labels).split(1 / 6)


def accuracy(seed: int) -> float:
    cnn = CNN(models.fashion_recipe(classes=CLASSES), 128, seed=seed, threads=options.threads)
    cnn.train(train, 4)
    return cnn.test(test)


report("accuracy", options.seeds, accuracy)
