"""Wiring, names, limits, and images of other sizes. The arithmetic is in test_properties.py."""

import pickle

import numpy as np
import pytest
from toys import bits

from cnnrs import CNN, Dataset, Layer, LayerBuilder, optim

RNG = np.random.default_rng(0)


def conv(maps=4, **options):
    return Layer.buildConvLayer(maps, 3, **{"activation": "relu", "padding": "same", **options})


def unet(last=None, size=8, channels=1):
    builder = LayerBuilder().addLayer(Layer.buildInputLayer(size, channels=channels))
    builder.addLayer(conv(), name="fine").addLayer(Layer.buildSampLayer(2, mode="max"))
    builder.addLayer(conv(6)).addLayer(Layer.buildUpsampleLayer(2), name="coarse")
    builder.addLayer(Layer.buildConcatLayer(), inputs=["fine", "coarse"])
    return builder.addLayer(last or Layer.buildPixelOutputLayer(2))


def test_the_wiring_is_part_of_the_layers(tmp_path):
    cnn, images = CNN(unet(), seed=0), RNG.random((3, 8, 8))
    cnn.saveModel(tmp_path / "m.cnn")
    rebuilt = CNN(pickle.loads(pickle.dumps(cnn.layers)), seed=0)
    for twin in (rebuilt, CNN.loadModel(tmp_path / "m.cnn")):
        assert twin.layers == unet().layers
        np.testing.assert_array_equal(twin.forward(images), cnn.forward(images))
    assert "concat ← fine, coarse" in cnn.summary()


def test_a_name_serves_wherever_an_index_does():
    cnn, images = CNN(unet(), seed=0), RNG.random((3, 8, 8))
    np.testing.assert_array_equal(cnn.forward(images, "coarse"), cnn.forward(images, 4))
    cnn.frozen = ["fine", -1]
    assert cnn.frozen == (1, 6)
    assert set(cnn.gradients(images, images > 0.5)[1]) == {"3.weight", "3.bias"}
    with pytest.raises(ValueError, match=r"no layer is named 'medium'.* 'fine', 'coarse'"):
        cnn.forward(images, "medium")
    plot = pytest.importorskip("cnnrs.plot")
    assert plot.filters(cnn, "fine")._repr_png_() == plot.filters(cnn, 1)._repr_png_()


def test_a_new_output_reads_what_the_old_one_did():
    builder = LayerBuilder([Layer.buildInputLayer(8), conv()])
    cnn = CNN(builder.addLayer(Layer.buildPixelOutputLayer(2), name="end", inputs=1), seed=0)
    new = cnn.with_output(Layer.buildPixelOutputLayer(5))
    assert new.layers[-1].to_dict() == {
        "kind": "pixel_output",
        "classes": 5,
        "name": "end",
        "inputs": [1],
    }
    assert bits(new)["1.weight"] == bits(cnn)["1.weight"]


def test_a_frozen_body_is_cached_only_where_nothing_goes_round_it():
    images = RNG.random((12, 8, 8))
    data, models = (
        Dataset(images, images > 0.5),
        [CNN(unet(), optimizer=optim.SGD(0.1), seed=0) for _ in "ab"],
    )
    for cnn, calls in zip(models, [[2], [1, 1]], strict=True):
        cnn.frozen = [1, 3]
        for epochs in calls:
            cnn.train(data, epochs, shuffle=False)
    np.testing.assert_allclose(*(cnn.forward(images) for cnn in models), atol=1e-6)


@pytest.mark.parametrize(
    ("layer", "wiring", "message"),
    [
        (conv(), {"inputs": "later"}, r"layer 3 \(conv\): no earlier layer is named \"later\""),
        (conv(), {"inputs": 3}, "its input 3 is not an earlier layer"),
        (conv(), {"inputs": "me", "name": "me"}, "no earlier layer is named"),
        (conv(), {"inputs": -4}, "its input -4 is not an earlier layer"),
        (conv(), {"inputs": [1, 2]}, "it takes one input, not 2"),
        (conv(), {"inputs": 1}, r"layer 2 \(samp\): no later layer has it among its inputs"),
        (conv(), {"name": "first"}, "layer 1 is already named"),
        (Layer.buildConcatLayer(), {}, "two inputs or more"),
        (Layer.buildConcatLayer(), {"inputs": [1, 2]}, "8×8×4 and 4×4×4 differ in height or width"),
        (Layer.buildAddLayer(), {"inputs": [1, 2]}, "differ in a side that is not 1"),
        (Layer.buildMultiplyLayer(), {"inputs": [2, 2, 2]}, "two inputs, not 3"),
        (Layer.buildSliceLayer(2, 5), {}, "channels 2 up to 5"),
        (Layer.buildShuffleLayer(3), {}, "3 groups must divide its 4 channels"),
        (Layer.buildNormLayer("group", groups=3), {}, "3 groups must divide"),
        (Layer.buildNormLayer(eps=0), {}, "eps must be"),
        (Layer.buildReshapeLayer(3, 7), {}, "the 64 values of its 4×4×4 input do not make 3×3×7"),
        (Layer.buildReshapeLayer(2**40, 2**40), {}, "do not make"),
        (Layer.buildUpsampleLayer(1e6), {}, "over the limit"),
        (Layer.buildUpsampleLayer(1e300), {}, "must be from 1 to"),
        (Layer.buildUpsampleLayer(0.1), {}, "must be from 1 to"),
        (Layer.buildPadLayer(4, "reflect"), {}, "at most 3"),
        (Layer.buildPadLayer(-2), {}, "crops away all"),
        (Layer.buildTransposedConvLayer(1, 2, stride=2**24), {}, "over the limit"),
        (Layer.buildTransposedConvLayer(1, 2, output_padding=1), {}, "smaller than its stride"),
        (conv(dilation=2, padding=0), {}, "5×5 window does not fit its 4×4 input"),
        (Layer.buildActivationLayer("relu", slope=0.2), {}, "only leaky_relu has a slope"),
    ],
)
def test_a_fault_is_named_by_its_layer(layer, wiring, message):
    builder = LayerBuilder([Layer.buildInputLayer(8)]).addLayer(conv(), name="first")
    builder.addLayer(Layer.buildSampLayer(2)).addLayer(layer, **wiring)
    with pytest.raises(ValueError, match=message):
        CNN(builder)


def test_fan_in_has_a_limit():
    builder = LayerBuilder([Layer.buildInputLayer(1)])
    with pytest.raises(ValueError, match="at most 20000 inputs in all"):
        CNN(builder.addLayer(Layer.buildAddLayer(), inputs=[0] * 20_001))


@pytest.mark.parametrize("shape", [(2, 12, 20), (2, 12, 20, 1), (12, 20), (12, 20, 1), (2, 2)])
def test_other_sizes_give_what_a_network_of_that_size_would(shape):
    images, size = RNG.random(shape), [side for side in shape if side > 2] or [2, 2]
    expected = CNN(unet(size=size), seed=0).forward(images)
    np.testing.assert_array_equal(CNN(unet(), seed=0).forward(images), expected)


@pytest.mark.parametrize("size", [(1, 1), (7, 8), (13, 21)])
def test_an_awkward_size_comes_out_at_its_own_size(size):
    cnn, images = CNN(unet(channels=3), seed=0), RNG.random((2, *size, 3))
    whole = np.pad(images, [(0, 0), (0, size[0] % 2), (0, size[1] % 2), (0, 0)], mode="edge")
    expected = cnn.forward(whole)[:, : size[0], : size[1]]
    np.testing.assert_array_equal(cnn.predict_proba(images), expected)
    data = Dataset(images, masks := cnn.predict(images))
    assert masks.shape == (2, *size)
    assert cnn.test(data) == 1
    assert cnn.evaluate(data).loss == pytest.approx(-np.log(expected.max(axis=3)).mean(), rel=1e-5)
    assert np.isfinite(cnn.train(data, 1).loss[0])


@pytest.mark.parametrize("channel", [(), (1,)])
def test_restored_images_keep_the_targets_axes_at_any_size(channel):
    cnn, images = CNN(unet(conv(1, activation="linear")), seed=0), RNG.random((4, 8, 8, *channel))
    cnn.train(Dataset(images, images), 1)
    for size in [(8, 8), (4, 16), (9, 5)]:
        assert cnn.predict(RNG.random((3, *size, 1))).shape == (3, *size, *channel)


@pytest.mark.parametrize("shape", [(2, 0, 8, 1), (2, 8, 0, 1)])
def test_an_empty_crop_is_refused_for_its_size(shape):
    images, ends = RNG.random((4, 8, 8)), [Layer.buildGlobalSampLayer(), Layer.buildDenseLayer(1)]
    masks, values = CNN(unet()), CNN([Layer.buildInputLayer(8), conv(), *ends])
    masks.train(Dataset(images, (images > 0.5).astype(int)), 1)
    values.train(Dataset(images, images.mean(axis=(1, 2))), 1)
    for call in (masks.predict, masks.predict_proba, values.predict, values.forward):
        with pytest.raises(ValueError, match="do not fit the network"):
            call(np.zeros(shape))


def test_signals_of_any_length():
    layers = [Layer.buildInputLayer((1, 16), channels=2), Layer.buildConvLayer(3, (1, 5))]
    assert CNN(layers).forward(RNG.random((4, 30, 2))).shape == (4, 1, 26, 3)
    with pytest.raises(ValueError, match=r"images of 1×3 do not fit the network: layer 1"):
        CNN(layers).forward(RNG.random((4, 3, 2)))


@pytest.mark.parametrize(
    "end", [[Layer.buildDenseLayer(3)], [Layer.buildGlobalSampLayer(), Layer.buildOutputLayer(3)]]
)
def test_a_dense_or_output_layer_fixes_the_size(end):
    with pytest.raises(ValueError, match=r"the network needs \(N, 8, 8, 1\)"):
        CNN([Layer.buildInputLayer(8), conv(), *end]).forward(RNG.random((2, 12, 12)))


def test_a_column_is_not_taken_for_a_row_of_the_same_length():
    cnn = CNN([Layer.buildInputLayer((1, 7)), conv()], seed=0)
    assert cnn.forward(np.ones((2, 7, 1, 1))).shape[1:3] == (7, 1)
