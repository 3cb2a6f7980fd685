"""`load_state_dict(match="order")`."""

import numpy as np
import pytest

from cnnrs import CNN, Layer

RNG = np.random.default_rng(0)
GIVEN = {
    "conv.weight": RNG.normal(size=(2, 1, 1)),
    "conv.bias": np.array([1.0, -2.0]),
    "fc.weight": RNG.normal(size=(3, 8)),
    "bn.weight": np.array([2.0, 0.5]),
    "bn.bias": np.array([0.1, 0.2]),
    "bn.running_mean": np.array([0.3, 0.4]),
    "bn.running_var": np.array([4.0, 9.0]),
    "bn.num_batches_tracked": np.array(7),
}


def network():
    conv = Layer.buildConvLayer(2, 1, activation="linear", batch_norm=True)
    return CNN(
        [Layer.buildInputLayer((1, 4)), conv, Layer.buildOutputLayer(3, activation="linear")]
    )


def test_a_bias_before_batch_norm_and_a_layer_without_one():
    cnn, x = network(), RNG.normal(size=(5, 4))
    cnn.load_state_dict(GIVEN, match="order")
    kernel, bias, _, gain, shift, mean, variance, _ = (a.reshape(-1, 1) for a in GIVEN.values())
    maps = (x[:, None] * kernel + bias - mean) / np.sqrt(variance + 1e-5) * gain + shift
    np.testing.assert_allclose(cnn.forward(x), maps.reshape(5, 8) @ GIVEN["fc.weight"].T, atol=1e-5)


@pytest.mark.parametrize(
    ("given", "message"),
    [
        (GIVEN | {"fc.weight": np.ones((3, 9))}, r"fc.weight has shape \(3, 9\).*layer 2"),
        (GIVEN | {"bn.running_var": np.ones(3)}, "bn.running_var has shape"),
        (GIVEN | {"more.weight": np.ones((3, 3))}, r"3 weighted layers \(conv, fc, more\)"),
        ({k: v for k, v in GIVEN.items() if "bn" not in k}, "0 batch norms"),
        (GIVEN | {"prelu.weight": np.ones(1)}, "prelu is not"),
        ({"epoch": 3, "model": GIVEN}, "epoch is not"),
        (dict(sorted(GIVEN.items())), "lost PyTorch's order"),
    ],
)
def test_a_dictionary_that_does_not_match_changes_nothing(given, message):
    cnn = network()
    before = cnn.state_dict()
    with pytest.raises(ValueError, match=message):
        cnn.load_state_dict(given, match="order")
    np.testing.assert_equal(cnn.state_dict(), before)


def test_a_pytorch_model_gives_the_same_outputs():
    torch = pytest.importorskip("torch")
    nn = torch.nn
    torch.manual_seed(0)
    first = [nn.Conv2d(3, 4, 3), nn.BatchNorm2d(4), nn.ReLU(), nn.MaxPool2d(2), nn.Flatten()]
    second = [nn.Linear(48, 6), nn.BatchNorm1d(6, affine=False), nn.Tanh(), nn.Linear(6, 3)]
    model, x = nn.Sequential(*first, *second, nn.Softmax(1)), torch.randn(5, 3, 8, 10)
    model(3 * x + 1)  # gives the batch norms statistics
    cnn = CNN(
        [
            Layer.buildInputLayer((8, 10), channels=3),
            Layer.buildConvLayer(4, 3, activation="relu", batch_norm=True),
            Layer.buildSampLayer(2, mode="max"),
            Layer.buildDenseLayer(6, activation="tanh", batch_norm=True),
            Layer.buildOutputLayer(3, activation="softmax"),
        ]
    )
    cnn.load_state_dict(model.state_dict(), match="order")
    outputs = cnn.forward(x.permute(0, 2, 3, 1).numpy())
    np.testing.assert_allclose(outputs, model.eval()(x).detach().numpy(), atol=1e-5)


def test_a_bias_is_never_dropped():
    cnn = CNN([Layer.buildInputLayer(2), Layer.buildDenseLayer(3, bias=False)])
    with pytest.raises(ValueError, match=r"fc.bias belongs to layer 1, which has no bias"):
        cnn.load_state_dict({"fc.weight": np.ones((3, 4)), "fc.bias": np.ones(3)}, match="order")


@pytest.mark.parametrize("names", [["0", "2", "10"], ["stem", "body", "head"], ["c1", "c2", "c3"]])
def test_layers_of_one_shape_without_biases_are_never_taken_in_the_alphabet_s_order(names):
    given = {f"{name}.weight": RNG.normal(size=(4, 4)) for name in names}
    dense = Layer.buildDenseLayer(4)
    cnn = CNN([Layer.buildInputLayer(2), dense, dense, Layer.buildOutputLayer(4)])
    cnn.load_state_dict(given, match="order")
    np.testing.assert_allclose(cnn.state_dict()["3.weight"], given[f"{names[2]}.weight"])
    lost = sorted(given.items(), reverse=names == sorted(names))
    with pytest.raises(ValueError, match="lost PyTorch's order"):
        cnn.load_state_dict(dict(lost), match="order")
