"""What `to_onnx` writes, as the ONNX checker and ONNX Runtime see it."""

import numpy as np
import pytest
from descriptions import input_layer, output
from engine import load
from hypothesis import given
from problems import Problem
from strategies import SEEDS, networks

from cnnrs import CNN, Dataset, Layer, LayerBuilder, Preparation, models

onnx = pytest.importorskip("onnx")
from onnx_graphs import assert_close, edit, metadata, run  # noqa: E402


@given(networks() | networks(any_size=True), SEEDS)
def test_any_network_passes_the_checker_agrees_and_comes_back(tmp_path_factory, layers, seed):
    path = tmp_path_factory.getbasetemp() / "drawn.onnx"
    problem = Problem(layers, 3, seed)
    cnn = load(problem)
    cnn.to_onnx(path)
    onnx.checker.check_model(path, full_check=True)
    assert_close(run(path, problem.images), outputs := cnn.forward(problem.images))
    files = [path.with_name(name) for name in ("first.cnn", "second.cnn")]
    for model, file in zip([cnn, CNN.from_onnx(path)], files, strict=True):
        model.saveModel(file)
    assert files[0].read_bytes() == files[1].read_bytes()
    edit(path)
    back = CNN.from_onnx(path, check_scale=False)
    assert_close(back.forward(problem.images).reshape(outputs.shape), outputs)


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
    assert facts.keys() - {"cnnrs", "size", "loss"} == {"targets", "preparation", "value_range"}
    answers = run(path, signals) * facts["targets"]["std"] + facts["targets"]["mean"]
    assert_close(answers, cnn.predict(signals))


@pytest.mark.parametrize("edited", [False, True])
def test_a_classifier_comes_back_with_its_classes_scale_and_preparation(tmp_path, edited):
    images = np.random.default_rng(0).integers(256, size=(20, 8, 8, 3), dtype=np.uint8)
    images[::2] //= 4
    cnn = CNN(models.small_resnet(8, classes=2), 10, loss="huber", seed=0)
    cnn.train(Dataset(images, ["night", "day"] * 10), 3)
    cnn.preparation = Preparation(8, 8, 3, interpolation="bicubic", crop=0.9)
    cnn.frozen = [1]
    cnn.to_onnx(path := tmp_path / "model.onnx")
    if edited:
        edit(path)
    back = CNN.from_onnx(path, batch_size=7, threads=1)
    assert (back.classes, back.preparation, back.loss) == (cnn.classes, cnn.preparation, "huber")
    assert (back.batch_size, back.threads) == (7, 1)
    assert edited or (back.layers, back.frozen) == (cnn.layers, (1,))
    assert_close(back.forward(images), cnn.forward(images))
    with pytest.raises(ValueError, match="trained on values"):
        back.predict(images / 255)
    other = CNN.from_onnx(path, classes="ab", loss=None)
    assert (other.classes, other.loss) == (["a", "b"], "cross_entropy")


@pytest.mark.parametrize("edited", [False, True])
def test_a_regressor_comes_back_in_its_targets_units(tmp_path, edited):
    rng = np.random.default_rng(0)
    signals, targets = rng.normal(0, 50, (20, 9)), rng.normal(900, 70, 20)
    cnn = CNN([Layer.buildInputLayer((1, 9)), Layer.buildOutputLayer(1, activation="linear")])
    cnn.train(Dataset(signals, targets), 1)
    cnn.to_onnx(path := tmp_path / "model.onnx")
    if edited:
        edit(path)
    assert_close(CNN.from_onnx(path).predict(signals), cnn.predict(signals))


def test_weights_that_were_changed_in_the_file_are_the_ones_read(tmp_path):
    CNN(models.classic(), seed=0).to_onnx(path := tmp_path / "model.onnx")
    model = onnx.load(path)
    tensor = model.graph.initializer[0]
    tensor.raw_data = (-3 * onnx.numpy_helper.to_array(tensor)).tobytes()
    onnx.save(model, path)
    images = np.random.default_rng(0).uniform(0, 255, (2, 28, 28, 1))
    assert_close(CNN.from_onnx(path).forward(images), run(path, images))


@pytest.mark.parametrize("padding", ["same", 1])
def test_a_network_that_keeps_the_size_takes_awkward_ones(tmp_path, padding):
    builder = LayerBuilder([Layer.buildInputLayer((12, 8), channels=2)])
    builder.addLayer(Layer.buildConvLayer(3, 3, stride=(3, 2), padding=padding))
    builder.addLayer(Layer.buildSampLayer(2, mode="max"))
    builder.addLayer(Layer.buildUpsampleLayer((6, 4), "bilinear"))
    builder.addLayer(Layer.buildConcatLayer(), inputs=[0, -1])
    cnn = CNN(builder.addLayer(Layer.buildPixelOutputLayer(3)), seed=0)
    cnn.to_onnx(path := tmp_path / "model.onnx")
    for size in [(12, 8), (1, 1), (7, 21), (1201, 3)]:
        images = np.random.default_rng(0).random((2, *size, 2))
        assert_close(run(path, images), cnn.forward(images))
    assert CNN.from_onnx(path, size=(18, 4)).input_shape == (18, 4, 2)
