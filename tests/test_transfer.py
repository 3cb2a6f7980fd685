"""Frozen layers, their cached outputs, and new output layers."""

import copy

import numpy as np
import pytest
from toys import DATA, IMAGES, LABELS, UNSEEN, bits, modern

from cnnrs import CNN, Dataset, Layer, optim
from cnnrs.training import features


@pytest.fixture
def cnn():
    cnn = modern()
    cnn.train(DATA, 5)
    return cnn


@pytest.mark.parametrize("frozen", [[1], [2], [-1], range(5)])
def test_frozen_layers_keep_their_weights_and_statistics(cnn, frozen):
    before, cnn.frozen = bits(cnn), frozen
    cnn.train(UNSEEN, 2)
    for key, values in bits(cnn).items():
        layer = int(key.partition(".")[0])
        assert (values == before[key]) == (layer == 0 or layer in cnn.frozen), key
    assert not any(key.startswith(f"{cnn.frozen[-1]}.") for key in cnn.gradients(DATA)[1])


def test_frozen_is_checked(cnn):
    with pytest.raises(ValueError, match="no layer 6"):
        cnn.frozen = [1, 6]
    with pytest.raises(TypeError, match="frozen must be the layers' indices"):
        cnn.frozen = 1
    assert cnn.frozen == ()
    cnn.frozen = range(6)
    with pytest.raises(ValueError, match="nothing to train"):
        cnn.train(DATA, 2)


@pytest.mark.parametrize("frozen", [[1], range(5)])
def test_cached_features_train_as_the_whole_network_does(cnn, frozen, monkeypatch):
    cnn.frozen, cnn.optimizer = frozen, optim.SGD(0.05)
    whole = copy.deepcopy(cnn)
    history = cnn.train(DATA[7:], 3, validation=0.2)
    monkeypatch.setattr(features, "_MOST_BYTES", 0)
    expected = whole.train(DATA[7:], 3, validation=0.2)
    assert history.validation_loss == pytest.approx(expected.validation_loss, rel=1e-4)
    for key, array in whole.state_dict().items():
        np.testing.assert_allclose(cnn.state_dict()[key], array, atol=1e-5)


def test_features_are_cached_up_to_dropout_and_within_the_limit(cnn):
    structure = cnn._learner.snapshot.structure
    assert features.cached_layer(structure, (1,), 60) == 1
    assert features.cached_layer(structure, (1, 2, 3, 4), 60) == 3
    assert features.cached_layer(structure, (2,), 60) == 0
    assert features.cached_layer(structure, (1, 2), 10**7) == 0
    block = Layer.buildResidualLayer([Layer.buildDropoutLayer(0.5)])
    nested = CNN([*cnn.layers[:2], block, cnn.layers[-1]])._learner.snapshot.structure
    assert features.cached_layer(nested, (1, 2), 60) == 1


def test_with_output_keeps_the_body_and_learns_new_classes(cnn):
    before = bits(cnn)
    new = cnn.with_output(Layer.buildOutputLayer(2, activation="softmax"), seed=0)
    new.frozen = range(5)
    data = Dataset(IMAGES // 2, np.where(LABELS == 1, "middle", "edge"))
    new.train(data, 30)
    assert new.classes == ["edge", "middle"]
    assert new.test(data) == 1
    assert bits(cnn) == before
    assert {key for key in before if before[key] != bits(new)[key]} == {"5.weight", "5.bias"}
    with pytest.raises(ValueError, match="check_scale"):
        new.predict(IMAGES / 255)


def test_a_classifier_can_become_a_regressor_and_back(cnn):
    regressor = cnn.with_output(Layer.buildOutputLayer(1, activation="linear"), seed=0)
    data = Dataset(IMAGES, 1000.0 * LABELS)
    regressor.train(data, 30)
    assert regressor.evaluate(data).r2 > 0.8
    assert "target.mean" not in regressor.with_output(cnn.layers[-1]).state_dict()
    with pytest.raises(TypeError, match="buildOutputLayer"):
        cnn.with_output(10)
