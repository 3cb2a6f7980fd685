"""Describing networks: layers, builders, optimisers, starting weights and the stated limits."""

import copy
import functools
import math
import pickle

import numpy as np
import pytest
from toys import DATA, bits, modern, plain

from cnnrs import CNN, Augment, EarlyStopping, Layer, LayerBuilder, Size, models, optim

Input, Conv, Samp = Layer.buildInputLayer, Layer.buildConvLayer, Layer.buildSampLayer
Dense, Dropout, Output = Layer.buildDenseLayer, Layer.buildDropoutLayer, Layer.buildOutputLayer
Residual = Layer.buildResidualLayer


@pytest.mark.parametrize("size", [3, (3, 3), [3, 3], np.int64(3), np.array([3, 3])])
def test_a_size_has_many_spellings(size):
    assert Conv(np.uint8(2), size) == Conv(2, Size(3, 3))


def test_one_builder_makes_independent_networks():
    builder = LayerBuilder()
    assert builder.addLayer(Input(8)).addLayer(Output(3)) is builder
    first, second = CNN(builder, seed=1), CNN(builder, seed=1)
    before = bits(second)
    assert bits(first) == before != bits(CNN(builder, seed=2**64 - 1))
    assert bits(CNN(builder)) != bits(CNN(builder))
    first.train(DATA, 20)
    copy.copy(builder).addLayer(Dense(2))
    assert bits(second) == before
    assert len(builder) == 2


@pytest.mark.parametrize("normalize", ["standard", None, 1 / 3, (0.1307, [0.3081])])
def test_layers_come_back_equal(normalize):
    layers = (Input(8, normalize=normalize), Residual([Conv(1, 1)]), Dropout(0.1), Output(2))
    assert CNN(layers).layers == layers
    assert set(CNN(layers).layers) == set(layers)
    for protocol in (0, pickle.HIGHEST_PROTOCOL):
        assert pickle.loads(pickle.dumps(layers, protocol)) == layers


@pytest.mark.parametrize(
    ("make", "error", "message"),
    [
        (lambda: Conv(Size(5, 5), 6), TypeError, "maps must be an integer"),
        (lambda: Conv(6, 2.5), TypeError, "kernel must be an integer"),
        (lambda: Conv(6, 3, activation="ReLU"), ValueError, "activation must be one of .*'relu'"),
        (lambda: Conv(6, 3, padding="valid"), ValueError, "0 for none"),
        (lambda: Conv(6, 3, batch_norm="no"), TypeError, "batch_norm must be True or False"),
        (lambda: Dense(6, activation="softmax"), ValueError, "activation must be one of"),
        (lambda: Output(6, activation="relu"), ValueError, "'sigmoid', 'softmax', 'linear'"),
        (lambda: Output(6, initial_bias=math.nan), ValueError, "initial_bias must be finite"),
        (lambda: Input((28, 28, 3)), ValueError, "Channels have an argument"),
        (lambda: Input(8, normalize=True), ValueError, "normalize must be"),
        (lambda: Input(8, normalize=("a", "b")), TypeError, "normalize must be a number"),
        (lambda: Samp(2, mode="avg"), ValueError, "mode must be one of 'mean', 'max'"),
        (lambda: Dropout("0.5"), TypeError, "rate must be a number"),
        (lambda: Residual(Conv(1, 1)), TypeError, "body must be a list of layers"),
        (lambda: Layer("conv"), TypeError, "build methods"),
        (lambda: LayerBuilder().addLayer(Conv), TypeError, "build methods"),
        (lambda: CNN(None), TypeError, "builder must be a list of layers"),
        (lambda: CNN([Input(8), Output(2)], 0), ValueError, "batch_size must be at least 1"),
        (lambda: plain(threads=0), ValueError, "threads must be at least 1"),
        (lambda: plain(threads=1025), ValueError, "threads must be from 1 to 1024"),
        (lambda: plain(optimizer="adam"), TypeError, r"optim\.Adam\(0\.001\)"),
        (lambda: plain(optimizer=0), TypeError, "optimizer must be"),
        (lambda: optim.SGD("0.1"), TypeError, "rate must be a number"),
        (lambda: optim.SGD(-1), ValueError, "cannot be negative"),
        (lambda: optim.SGD(1, nesterov=True), ValueError, "nesterov needs momentum"),
        (lambda: optim.Adam(1, betas=0.9), ValueError, "betas must be two numbers"),
        (lambda: optim.Adam(1, eps=None), TypeError, "eps must be a number"),
        (lambda: optim.Step(1, 1.5), TypeError, "step_size must be an integer"),
        (lambda: optim.OneCycle(1, pct_start=30), ValueError, "pct_start"),
        (lambda: optim.Optimizer(1), TypeError, "SGD"),
        (optim.Schedule, TypeError, "OneCycle"),
        (lambda: Augment(shift=0.1), TypeError, "shift must be an integer"),
        (lambda: EarlyStopping(monitor="val_loss"), ValueError, "monitor must be one of"),
        (lambda: EarlyStopping(min_delta=-1), ValueError, "min_delta"),
    ],
)
def test_a_bad_argument_is_named(make, error, message):
    with pytest.raises(error, match=message):
        make()


def nested(depth):
    return functools.reduce(lambda inner, _: Residual([inner]), range(depth), Conv(1, 1))


@pytest.mark.parametrize(
    ("layers", "message"),
    [
        ([], "layer 0 must be an input layer"),
        ([Input(8)], "needs a layer after its input"),
        ([Input(8), Input(8)], r"layer 1 \(input\)"),
        ([Input(8), Conv(2, 5), Conv(2, 5)], r"layer 2 \(conv\).*5×5 window.*4×4 input"),
        ([Input(8), Conv(0, 3)], r"layer 1 \(conv\): maps"),
        ([Input(8, channels=3), Conv(4, 3, groups=2)], "2 groups must divide"),
        ([Input(8), Output(2), Dense(2)], r"layer 1 \(output\).*last"),
        ([Input(8), Output(1, activation="softmax")], "use a sigmoid"),
        ([Input(8), Dropout(50)], r"layer 1 \(dropout\)"),
        ([Input(8), Residual([Conv(2, 3)])], "body gives 6×6×2 but its shortcut gives 8×8×1"),
        ([Input(8), Residual([Conv(1, 1), Conv(1, 9)])], r"layer 1\.body\.1 \(conv\)"),
        ([Input(8, normalize=0), Output(2)], "positive divisor"),
        ([Input(8, normalize=([1, 2], 1)), Output(2)], "2 values for 1 channels"),
        ([Input(8), *[Dropout(0.1)] * 2000], "at most 2000 layers"),
        ([Input(8), nested(17)], "at most 16 deep"),
        ([Input(8), Dense(2**24 + 1)], "from 1 to 16777216"),
        ([Input(1, channels=2**16 + 1), Samp(1)], "channels must be from 1 to 65536"),
        ([Input(2**20), Samp(2)], "limit of 1073741824 values"),
        ([Input(4096), Dense(4096)], "limit of 1073741824 a layer"),
    ],
)
def test_a_network_that_cannot_be_built_names_its_layer(layers, message):
    with pytest.raises(ValueError, match=message):
        CNN(layers)


@pytest.mark.parametrize("body", [[nested(16)], [Dropout(0.0)] * 1998], ids=["nesting", "layers"])
def test_a_network_at_the_limits_trains_and_is_saved(body):
    cnn = CNN([Input(8), *body, Output(3)], seed=0)
    cnn.train(DATA[:1], 1)
    assert bits(pickle.loads(pickle.dumps(cnn))) == bits(cnn)


def test_starting_weights_suit_the_activation():
    layers = [Input(12, channels=4), Conv(16, 3), Conv(32, 3, activation="relu"), Output(10)]
    state = CNN(layers, seed=0).state_dict()
    fans = {"1.weight": (4 + 16) * 9, "2.weight": 32 * 9, "3.weight": 8 * 8 * 32 + 10}
    for key, fan in fans.items():
        assert 0.98 < np.abs(state[key]).max() / math.sqrt(6 / fan) <= 1
    assert not state["1.bias"].any()
    np.testing.assert_allclose(state["3.bias"], -math.log(9))
    assert not CNN([Input(8), Output(10, initial_bias=0)]).state_dict()["1.bias"].any()


def test_the_default_rate_falls_for_wide_layers():
    default = optim.AdamW(optim.OneCycle(0.01), betas=[0.8, np.float64(0.95)])
    assert CNN(models.classic()).optimizer == default
    assert CNN([Input(40), Output(2)]).optimizer.rate.peak == pytest.approx(0.005)
    cnn = plain(optimizer=optim.SGD(1))
    cnn.optimizer = None
    assert cnn.optimizer == default


def test_the_summary_counts_shapes_parameters_and_operations():
    cnn = CNN(models.classic())
    lines = cnn.summary().splitlines()
    assert lines[2].split() == ["1", "conv", "5×5", "sigmoid", "24×24×6", "156", "172,800"]
    assert lines[-1] == "3,898 parameters, 407,040 operations to predict an image"
    assert cnn.training_operations == 3 * 407_040 - 172_800
    assert "training:" in modern().summary(stages=True)


def test_a_builder_may_start_with_one_layer_as_in_javacnn():
    first, last = Layer.buildInputLayer(8), Layer.buildOutputLayer(2)
    assert LayerBuilder(first).addLayer(last).layers == (first, last)
