"""What `to_onnx` writes, as the ONNX checker and ONNX Runtime see it."""

import numpy as np
import pytest
from descriptions import input_layer, output
from engine import load
from hypothesis import given
from problems import Problem
from strategies import SEEDS, networks

from cnnrs import CNN, Dataset, Layer, Preparation, models

onnx = pytest.importorskip("onnx")
from onnx_graphs import assert_close, metadata, run  # noqa: E402


@given(networks(), SEEDS)
def test_any_network_passes_the_checker_and_agrees(tmp_path_factory, layers, seed):
    path = tmp_path_factory.getbasetemp() / "drawn.onnx"
    problem = Problem(layers, 3, seed)
    cnn = load(problem)
    cnn.to_onnx(path)
    onnx.checker.check_model(path, full_check=True)
    assert_close(run(path, problem.images), cnn.forward(problem.images))


@pytest.mark.parametrize("mode", ["max", "mean"])
@pytest.mark.parametrize(("size", "stride"), [(2, 2), (3, 2), (4, 1), (1, 3)])
def test_same_padding_in_sampling(tmp_path, mode, size, stride):
    pool = Layer.buildSampLayer(size, mode=mode, stride=stride, padding="same")
    cnn = CNN([Layer.buildInputLayer((7, 8), channels=2), pool])
    images = np.random.default_rng(0).normal(-1, 1, (2, 7, 8, 2))
    cnn.to_onnx(tmp_path / "pool.onnx")
    assert_close(run(tmp_path / "pool.onnx", images), cnn.forward(images))


def test_a_trained_classifier_takes_raw_values_and_names_its_classes(tmp_path):
    images = np.random.default_rng(0).integers(256, size=(40, 28, 28, 1), dtype=np.uint8)
    images[::2] //= 2
    cnn = CNN(models.lenet5(classes=2), 10, seed=0)
    cnn.train(Dataset(images, ["dark", "hell <é>"] * 20), 3)
    cnn.to_onnx(path := tmp_path / "model.onnx")
    for some in (images, images[:1]):
        assert_close(run(path, some), cnn.forward(some))
    facts = metadata(path)
    assert facts["classes"] == ["dark", "hell <é>"]
    assert facts["preparation"] == Preparation(28, 28).to_dict()


def test_the_metadata_brings_a_regressor_to_its_targets_units(tmp_path):
    rng = np.random.default_rng(0)
    signals, targets = rng.normal(0, 50, (20, 1, 9, 1)), rng.normal([900, -4], [70, 2], (20, 2))
    cnn = CNN(map(Layer, [input_layer((1, 9), 1, "standard"), output(2, "linear")]), seed=0)
    cnn.train(Dataset(signals, targets), 1)
    cnn.to_onnx(path := tmp_path / "model.onnx")
    facts = metadata(path)
    assert facts.keys() == {"targets", "preparation", "value_range"}
    answers = run(path, signals) * facts["targets"]["std"] + facts["targets"]["mean"]
    assert_close(answers, cnn.predict(signals))
