"""The defaults learn, untouched, on networks and data that the toolbox's recipe fails on."""

import numpy as np
import pytest

from cnnrs import CNN, Dataset, Layer, LayerBuilder, datasets, models

TRAIN, TEST = datasets.mnist_sample()


def accuracy(builder, epochs, change=lambda data: data, train=TRAIN):
    cnn = CNN(builder, seed=0)
    cnn.train(change(train), epochs)
    return cnn.test(change(TEST))


def test_a_classic_network_with_32_and_64_maps():
    builder = LayerBuilder([Layer.buildInputLayer(28)])
    for maps in (32, 64):
        builder.addLayer(Layer.buildConvLayer(maps, 5)).addLayer(Layer.buildSampLayer(2))
    assert accuracy(builder.addLayer(Layer.buildOutputLayer(10)), 2) > 0.9


@pytest.mark.parametrize("outputs", [1, 2])
def test_two_classes(outputs):
    def parity(data):
        return Dataset(data.images, data.labels % 2)

    assert accuracy(models.classic(classes=outputs), 4, parity) > 0.9


def test_a_hundred_classes():
    def two_digits(data):
        left, right = np.random.default_rng(0).integers(len(data), size=(2, 4 * len(data)))
        images = np.concatenate([data.images[left], data.images[right]], axis=2)
        return Dataset(images, 10 * data.labels[left] + data.labels[right])

    assert accuracy(models.classic((28, 56), classes=100), 2, two_digits) > 0.8


def test_values_from_1000_to_1050():
    def shifted(data):
        return Dataset(1000 + data.images / 255 * 50, data.labels)

    assert accuracy(models.classic(), 4, shifted) > 0.9


def test_a_hot_pixel():
    images = TRAIN.images.astype(np.float32)
    images[0, 5, 5] = 65535
    assert accuracy(models.classic(), 4, train=Dataset(images, TRAIN.labels)) > 0.9


@pytest.mark.parametrize("network", [models.convnet, models.fashion_recipe, models.small_resnet])
def test_modern_networks_on_500_images(network):
    assert accuracy(network(28, 1), 8, train=TRAIN.split(0.9)[0]) > 0.85


def test_a_loop_of_single_steps_learns():
    cnn, batch = CNN(models.lenet5(), seed=0), TRAIN[:50]
    losses = [cnn.train(batch, 1).loss[0] for _ in range(30)]
    assert losses[-1] < losses[0] / 10
