"""`from_torch` and `to_torch`: modes, dropout, frozen and tied parameters, and errors."""

import copy

import numpy as np
import pytest
from PIL import Image

from cnnrs import CNN, Layer, LayerBuilder

torch = pytest.importorskip("torch")
timm, torchvision = map(pytest.importorskip, ("timm", "torchvision"))
from torch import nn  # noqa: E402
from torch.nn import functional  # noqa: E402
from torch_checks import last, output_error, step_errors, stirred  # noqa: E402
from torch_networks import Function, normed, parameter  # noqa: E402

X = torch.randn(4, 3, 6, 6, generator=torch.Generator().manual_seed(0))


@pytest.fixture(autouse=True)
def seeded():
    torch.manual_seed(0)


def classifier(*middle):
    head = [nn.AdaptiveAvgPool2d(1), nn.Flatten(), nn.Linear(4, 3)]
    return stirred(nn.Sequential(normed(3, 4), *middle, *head), X)


def described(cnn, kind):
    return [layer.to_dict() for layer in cnn.layers if layer.to_dict()["kind"] == kind]


def assert_same_state(module, state):
    torch.testing.assert_close(module.state_dict(), state, rtol=0, atol=0)


def floor_mask(self, x):
    """Stochastic depth as EfficientNet's first PyTorch version wrote it."""
    return x / 0.6 * (0.6 + torch.rand(len(x), 1, 1, 1)).floor() if self.training else x


@pytest.mark.parametrize("training", [True, False])
def test_either_mode_gives_the_layers_that_train_and_leaves_the_module_alone(training):
    module = classifier(
        nn.BatchNorm2d(4, eps=1e-3, momentum=0.03),
        nn.Dropout(0.1),
        nn.Dropout2d(0.2),
        torchvision.ops.StochasticDepth(0.25, "row"),
        timm.layers.DropPath(0.3),
        Function(floor_mask),
    ).train(training)
    state, random = copy.deepcopy(module.state_dict()), torch.get_rng_state()
    cnn = CNN.from_torch(module, X[:1], output="linear")
    assert_same_state(module, state)
    assert all(part.training == training for part in module.modules())
    assert torch.equal(torch.get_rng_state(), random)
    norms = [(norm["name"], norm["eps"], norm["momentum"]) for norm in described(cnn, "norm")]
    assert norms == [("0.1", 1e-5, 0.1), ("1", 1e-3, 0.03)]
    drops = [(layer["rate"], layer["per"]) for layer in described(cnn, "dropout")]
    assert drops == [(0.1, "value"), (0.2, "channel"), *[(r, "sample") for r in (0.25, 0.3, 0.4)]]
    assert output_error(cnn, module.eval(), X) < 1e-5


FIXED = {
    "a convolution": ["0.0.weight", "0.0.bias"],
    "a weight but not its bias": ["0.0.weight", "1.weight", "4.weight"],
    "a bias but not its weight": ["0.1.bias", "1.bias", "4.bias"],
    "a batch norm that still follows its batches": ["0.1.weight", "0.1.bias"],
    "a group norm": ["1.weight", "1.bias"],
}


@pytest.mark.parametrize("keys", FIXED.values(), ids=FIXED)
def test_parameters_without_a_gradient_stay(keys):
    module = classifier(nn.GroupNorm(2, 4))
    for key in keys:
        module.get_parameter(key).requires_grad_(False)
    assert step_errors(module, X)[0] < 1e-3


@pytest.mark.parametrize("learns", [True, False])
def test_a_batch_norm_in_eval_mode_keeps_its_statistics(learns):
    module = classifier().train()
    module[0].eval().requires_grad_(learns)
    assert step_errors(module, X)[0] < 1e-3
    assert CNN.from_torch(module, X, output="softmax").frozen == ((2,) if learns else (1, 2))


def test_tied_weights_are_refused_unless_they_are_fixed():
    shared = nn.Conv2d(4, 4, 1)
    module = classifier(shared, nn.ReLU(), shared)
    with pytest.raises(ValueError, match="weight is used in more than one place"):
        CNN.from_torch(module, X, output="softmax")
    shared.requires_grad_(False)
    assert step_errors(module, X)[0] < 1e-3


REFUSED = {
    "computes with the parameter": lambda: nn.utils.parametrizations.weight_norm(
        nn.Conv2d(4, 4, 1)
    ),
    "computes with the parameter 1.p": lambda: Function(lambda m, x: x * m.p.exp(), p=parameter()),
    "rearranged": lambda: Function(
        lambda m, x: x * m.p.view(2, 2).T.reshape(4, 1, 1), p=parameter(4)
    ),
    "more than one place": lambda: Function(lambda m, x: m.norm(m.norm(x)), norm=nn.BatchNorm2d(4)),
    "needs running statistics": lambda: nn.BatchNorm2d(4, momentum=None),
    "something else in eval mode": lambda: Function(lambda m, x: x if m.training else -3 * x),
    "RandomNormalLike": lambda: Function(lambda m, x: x + torch.randn_like(x)),
    "RandomUniformLike": lambda: torchvision.ops.StochasticDepth(0.5, "batch"),
    r"Softplus.*no layer": nn.Mish,
    "cannot run or export": lambda: Function(lambda m, x: torch.fft.rfft2(x).abs()),
}


@pytest.mark.parametrize("reason", REFUSED)
def test_what_would_not_train_the_same_is_refused(reason):
    with pytest.raises(ValueError, match=reason):
        CNN.from_torch(classifier(REFUSED[reason]()), X, output="linear")


def test_wrong_arguments():
    with pytest.raises(TypeError, match="module"):
        CNN.from_torch(classifier().state_dict(), X)
    with pytest.raises(TypeError, match="example"):
        CNN.from_torch(classifier(), (1, 3, 6, 6))
    with pytest.raises(ValueError, match="cannot run or export"):
        CNN.from_torch(classifier(), X.permute(0, 2, 3, 1), output="softmax")
    with pytest.raises(ValueError, match='output="softmax"'):
        CNN.from_torch(classifier(), X)
    with pytest.raises(ValueError, match="one tensor"):
        CNN.from_torch(Function(lambda m, x: (x, x.relu())), X)


@pytest.mark.parametrize("pool", [nn.AdaptiveAvgPool2d, nn.AdaptiveMaxPool2d])
@pytest.mark.parametrize("size", [(4, 9), (None, 5), 3])
def test_adaptive_pooling_to_any_size(pool, size):
    module = nn.Sequential(nn.Conv2d(3, 2, (6, 1)) if size == 3 else nn.Identity(), pool(size))
    assert output_error(CNN.from_torch(module, X, output="linear"), module, X) < 1e-5


def test_shuffles_of_pixels_and_channels():
    module = nn.Sequential(nn.PixelUnshuffle(2), nn.Conv2d(12, 6, 1), nn.ChannelShuffle(2))
    assert output_error(CNN.from_torch(module, X, output="linear"), module, X) < 1e-5


def test_a_saved_model_goes_back_into_another_module_of_its_class(tmp_path):
    module = classifier(nn.Conv2d(4, 4, 1).requires_grad_(False))
    cnn = CNN.from_torch(module, X, output="softmax")
    cnn.step(last(X), [0, 1, 2, 0])
    cnn.saveModel(tmp_path / "model.cnn")
    cnn.to_onnx(tmp_path / "model.onnx")
    for back in (CNN.loadModel(tmp_path / "model.cnn"), CNN.from_onnx(tmp_path / "model.onnx")):
        back.to_torch(fresh := classifier(nn.Conv2d(4, 4, 1)).double())
        expected = fresh(X.double()).softmax(1).detach()
        np.testing.assert_allclose(cnn.forward(last(X)), expected, atol=1e-6)


def test_a_compiled_module_is_the_module_inside():
    cnn = CNN.from_torch(torch.compile(module := classifier()), X, output="softmax")
    cnn.to_torch(other := classifier())
    assert_same_state(other, module.state_dict())


def auxiliary(self, x):
    x = self.body(x)
    return (x, self.aux(x)) if self.training else x


def test_an_auxiliary_head_is_left_out():
    module = stirred(Function(auxiliary, body=classifier(), aux=nn.Linear(3, 3)), X)
    assert step_errors(module, X)[0] < 1e-3


def test_the_wrong_module_is_refused_and_stays_as_it_was():
    cnn = CNN.from_torch(classifier(), X, output="softmax")
    wider, longer = classifier(), classifier().append(nn.Linear(3, 3))
    wider[-1] = nn.Linear(4, 5)
    for model, module, reason in [
        (cnn, wider, r"3\.weight is \(3, 4\) in the model"),
        (cnn, longer, r"such as 4\.weight"),
        (cnn, classifier(nn.ReLU()), r"holds 3\.weight"),
        (CNN([Layer.buildInputLayer(2), Layer.buildOutputLayer(3)]), wider, "did not come from"),
    ]:
        state = copy.deepcopy(module.state_dict())
        with pytest.raises(ValueError, match=reason):
            model.to_torch(module)
        assert_same_state(module, state)


def test_normalize_lets_it_read_files():
    module, mean, std = classifier(), [0.5, 0.4, 0.3], [0.2, 0.3, 0.1]
    photo = Image.fromarray(np.random.default_rng(0).integers(256, size=(6, 6, 3), dtype=np.uint8))
    tools = torchvision.transforms.functional
    expected = module(tools.normalize(tools.to_tensor(photo), mean, std)[None]).detach()
    cnn = CNN.from_torch(module, X, output="linear", normalize=(mean, torch.tensor(std)))
    np.testing.assert_allclose(cnn.forward(photo), expected, atol=1e-5)
    with pytest.raises(ValueError, match=r"normalize=\(mean, std\)"):
        CNN.from_torch(module, X, output="linear").forward(photo)


def block(self, x):
    y = self.norm(self.up(x).permute(0, 2, 3, 1)).permute(0, 3, 1, 2)
    return self.last(self.gamma * self.group(functional.gelu(self.bn(y))) * 2)


def test_a_module_s_own_dictionary_loads_by_order():
    module = Function(
        block,
        gamma=parameter(4, 1, 1),
        up=nn.ConvTranspose2d(3, 4, 2, 2),
        norm=nn.LayerNorm(4),
        bn=nn.BatchNorm2d(4, affine=False),
        group=nn.GroupNorm(2, 4),
        last=nn.Sequential(normed(4, 3), nn.Flatten(), nn.Linear(432, 2, bias=False)),
    )
    cnn = CNN(
        LayerBuilder()
        .addLayer(Layer.buildInputLayer(6, channels=3))
        .addLayer(Layer.buildTransposedConvLayer(4, 2, stride=2, activation="linear"))
        .addLayer(Layer.buildNormLayer("layer"))
        .addLayer(Layer.buildNormLayer(activation="gelu"))
        .addLayer(Layer.buildNormLayer("group", groups=2))
        .addLayer(Layer.buildScaleLayer())
        .addLayer(Layer.buildScaleLayer(2, learned=False))
        .addLayer(Layer.buildConvLayer(3, 3, padding=1, activation="relu", batch_norm=True))
        .addLayer(Layer.buildOutputLayer(2, activation="linear"))
    )
    cnn.load_state_dict(stirred(module, X).state_dict(), match="order")
    assert output_error(cnn, module, X) < 1e-5
