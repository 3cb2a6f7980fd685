"""The figures of `evaluate`, on models whose answers are known."""

import json

import numpy as np
import pytest
from toys import DATA, IMAGES, LABELS, bits, plain

from cnnrs import CNN, Dataset, Layer


def echo(outputs, activation, **options):
    """A model whose sums are its inputs."""
    layers = [
        Layer.buildInputLayer((1, outputs), normalize=None),
        Layer.buildOutputLayer(outputs, activation=activation),
    ]
    cnn = CNN(layers, **options)
    cnn.load_state_dict({"1.weight": np.eye(outputs), "1.bias": np.zeros(outputs)})
    return cnn


@pytest.mark.parametrize("at_a_time", [16, 1000])
def test_a_classifiers_figures(at_a_time, monkeypatch):
    monkeypatch.setattr("cnnrs._model.prediction._OUTPUTS_AT_A_TIME", at_a_time)
    cnn = echo(4, "softmax", classes=["a", "b", "c", "d"])
    data = Dataset(np.log(7) * np.eye(4)[[0, 0, 1, 1, 0, 3]], list("aaabbc"))
    result = cnn.evaluate(data)
    assert result.accuracy == cnn.test(data) == 0.5
    assert result.balanced_accuracy == pytest.approx((2 / 3 + 1 / 2 + 0) / 3)
    assert result.loss == pytest.approx(-(np.log(0.7) + np.log(0.1)) / 2)
    assert result.confusion.tolist() == [[2, 1, 0, 0], [1, 1, 0, 0], [0, 0, 0, 1], [0, 0, 0, 0]]
    assert result.wrong.tolist() == [2, 4, 5]
    assert result.support.tolist() == [3, 2, 1, 0]
    for figures in (result.precision, result.recall, result.f1):
        np.testing.assert_allclose(figures, [2 / 3, 1 / 2, 0, 0])
    np.testing.assert_allclose(result.confidence, 0.7, rtol=1e-6)
    assert json.loads(json.dumps(result.to_dict()))["classes"][1]["label"] == "b"
    assert "accuracy 50.00% (3 of 6 wrong)" in repr(result)
    assert cnn.evaluate(data[[5, 0, 2]]).wrong.tolist() == [0, 2]
    lopsided = cnn.evaluate(data[:3])
    assert (lopsided.precision[0], lopsided.recall[0], lopsided.f1[0]) == (1, 2 / 3, 0.8)


def test_a_regressors_figures():
    result = echo(1, "linear").evaluate(Dataset([[1], [2], [6]], np.uint8([2, 2, 2 + 6])))
    expected = {"samples": 3, "loss": 5 / 6, "rmse": (5 / 3) ** 0.5, "mae": 1, "r2": 1 - 5 / 24}
    assert result.to_dict() == pytest.approx(expected)


def test_a_label_is_shown_as_text():
    classes = ["<script>", "\x1b[2J\nwiped"]
    result = echo(2, "softmax", classes=classes).evaluate(Dataset(np.eye(2), classes))
    assert "<script>" not in result._repr_html_()
    assert "\x1b" not in repr(result)
    assert len(repr(result).splitlines()) == 4


def test_looking_at_a_model_fits_and_changes_nothing():
    cnn, named = plain(), Dataset(IMAGES, np.array(["a", "b", "c"])[LABELS])
    for look in (cnn.evaluate, cnn.test, cnn.predict, cnn.gradients, cnn.trace):
        look(named)
    cnn.state_dict()["1.weight"][:] = 0
    assert cnn.classes == [0, 1, 2]
    fresh = plain()
    for model in (cnn, fresh):
        model.train(DATA, 1)
    assert bits(cnn) == bits(fresh)


@pytest.mark.parametrize("data", [IMAGES, (IMAGES, LABELS), "test.csv", None])
def test_evaluation_asks_for_a_dataset(data):
    with pytest.raises(TypeError, match=r"Dataset\(images, labels\) or a Dataset\.load"):
        plain().evaluate(data)


def test_gradients_and_trace_take_one_image_or_a_batch():
    cnn = plain(normalize=255)
    loss, gradients = cnn.gradients(IMAGES[1], 1)
    assert loss == cnn.gradients(IMAGES[1], [0, 1, 0])[0] == cnn.gradients(DATA[1])[0]
    assert list(gradients) == list(cnn.state_dict())
    shapes = [(2, 8, 8, 1), (2, 6, 6, 4), (2, 3, 3, 4), (2, 3)]
    assert [step.delta.shape for step in cnn.trace(IMAGES[:2], LABELS[:2])] == shapes
    assert [cnn.forward(IMAGES[:2], layer).shape for layer in (0, 1, -2, None)] == shapes
    with pytest.raises(ValueError, match="3 images but 2 labels"):
        cnn.gradients(IMAGES[:3], [0, 1])
    with pytest.raises(ValueError, match="no layer 4"):
        cnn.forward(IMAGES, 4)


def test_many_classes_are_predicted_in_pieces_to_the_same_labels():
    cnn = CNN(
        [Layer.buildInputLayer(3), Layer.buildOutputLayer(3000, activation="softmax")], seed=0
    )
    images = np.random.default_rng(0).normal(size=(1000, 3, 3))
    expected = cnn.forward(images).argmax(axis=1)
    np.testing.assert_array_equal(cnn.predict(images), expected)
    np.testing.assert_array_equal(cnn.predict(Dataset(images)[::-1]), expected[::-1])
