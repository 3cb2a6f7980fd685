"""ResNet-18 with timm's weights. Set CNNRS_NETWORK=1 to download the real ones too."""

import json
import os
from pathlib import Path

import numpy as np
import pytest

from cnnrs import CNN, Dataset, Preparation, datasets, models, optim

safetensors = pytest.importorskip("safetensors.numpy")
online = pytest.mark.skipif(not os.environ.get("CNNRS_NETWORK"), reason="needs CNNRS_NETWORK=1")

REPOSITORY = "timm/resnet18.a1_in1k"
MEAN, STD = [0.485, 0.456, 0.406], [0.229, 0.224, 0.225]
BLOCKS = [(f"layer{stage + 1}.{block}", 64 << stage) for stage in range(4) for block in (0, 1)]


@pytest.fixture(scope="module")
def weights(tmp_path_factory):
    """A file of random weights with timm's keys and shapes."""
    rng, arrays = np.random.default_rng(0), {}

    def add(conv, norm, maps, channels, side):
        shape = (maps, channels, side, side)
        arrays[f"{conv}.weight"] = rng.standard_normal(shape, "f") / (channels**0.5 * side)
        for key, middle in [("weight", 1), ("bias", 0), ("running_mean", 0), ("running_var", 1)]:
            arrays[f"{norm}.{key}"] = middle + rng.uniform(-0.3, 0.3, maps).astype("f")
        arrays[f"{norm}.num_batches_tracked"] = np.array(9)

    add("conv1", "bn1", channels := 64, 3, 7)
    for name, maps in BLOCKS:
        add(f"{name}.conv1", f"{name}.bn1", maps, channels, 3)
        add(f"{name}.conv2", f"{name}.bn2", maps, maps, 3)
        if maps != channels:
            add(f"{name}.downsample.0", f"{name}.downsample.1", maps, channels, 1)
        channels = maps
    arrays["fc.weight"] = rng.standard_normal((1000, 512), "f") / 20
    arrays["fc.bias"] = rng.standard_normal(1000, "f")
    safetensors.save_file(arrays, path := tmp_path_factory.mktemp("timm") / "model.safetensors")
    return path


def pytorch_outputs(path, images):
    """The features and the probabilities of ResNet-18, written out from its paper."""
    torch = pytest.importorskip("torch")
    f = torch.nn.functional
    state = {key: torch.tensor(array) for key, array in safetensors.load_file(path).items()}

    def normed(x, conv, norm, stride=1):
        kernel = state[f"{conv}.weight"]
        keys = ("running_mean", "running_var", "weight", "bias")
        x = f.conv2d(x, kernel, stride=stride, padding=kernel.shape[-1] // 2)
        return f.batch_norm(x, *(state[f"{norm}.{key}"] for key in keys))

    x = torch.tensor((images / 255 - MEAN) / STD).float().permute(0, 3, 1, 2)
    x = f.max_pool2d(normed(x, "conv1", "bn1", 2).relu(), 3, 2, 1)
    for name, maps in BLOCKS:
        stride = maps // x.shape[1]
        y = normed(x, f"{name}.conv1", f"{name}.bn1", stride).relu()
        if stride > 1:
            x = normed(x, f"{name}.downsample.0", f"{name}.downsample.1", stride)
        x = (x + normed(y, f"{name}.conv2", f"{name}.bn2")).relu()
    features = x.mean((2, 3))
    logits = f.linear(features, state["fc.weight"], state["fc.bias"])
    return features.numpy(), logits.softmax(1).numpy()


def assert_equals_pytorch(cnn, path, images):
    features, probabilities = pytorch_outputs(path, images)
    np.testing.assert_allclose(cnn.forward(images, -2), features, rtol=0, atol=1e-4)
    np.testing.assert_allclose(cnn.forward(images), probabilities, rtol=1e-4)


def noise(count, side, channels=3):
    return np.random.default_rng(0).integers(256, size=(count, side, side, channels), dtype="u1")


def test_a_local_file_gives_pytorchs_outputs(weights):
    assert_equals_pytorch(models.resnet18(1000, weights, size=64), weights, noise(2, 64))


def test_the_weights_land_in_their_layers(weights):
    theirs, ours = safetensors.load_file(weights), models.resnet18(1000, weights).state_dict()
    assert sum(array.size for key, array in ours.items() if "running" not in key) == 11_689_512
    for our, their in [
        ("4.body.1.weight", "layer1.1.conv2.weight"),
        ("9.shortcut.0.norm.running_var", "layer4.0.downsample.1.running_var"),
        ("12.bias", "fc.bias"),
    ]:
        np.testing.assert_array_equal(ours[our], theirs[their])


def test_a_frozen_body_learns_new_classes_and_the_file_keeps_its_preparation(weights, tmp_path):
    images = noise(16, 32)
    images[::2] //= 4
    data = Dataset(images, ["night", "day"] * 8)
    cnn = models.resnet18(["night", "day"], weights.parent, size=32, seed=0)
    cnn.frozen, before = range(12), cnn.state_dict()
    cnn.train(data, 60)
    changed = [key for key, array in cnn.state_dict().items() if (array != before[key]).any()]
    assert changed == ["12.weight", "12.bias"]
    cnn.saveModel(tmp_path / "model.cnn")
    cnn = CNN.loadModel(tmp_path / "model.cnn")
    assert cnn.test(data) == 1
    assert cnn.preparation == Preparation(32, 32, 3, 255, "bicubic", 0.95)
    with pytest.raises(ValueError, match="0 to 255"):
        cnn.predict(images / 255)


def test_grey_images_get_the_colour_kernels_summed(weights):
    cnn = models.resnet18(2, weights, size=32, channels=1, optimizer=optim.SGD(0.1))
    kernels = safetensors.load_file(weights)["conv1.weight"]
    np.testing.assert_allclose(cnn.state_dict()["1.weight"][:, 0], kernels.sum(1), atol=1e-7)
    assert cnn.optimizer == optim.SGD(0.1)


@pytest.mark.parametrize("channels", [2, 4, 7])
def test_equal_channels_of_any_number_look_grey(weights, channels):
    grey, many = (models.resnet18(2, weights, size=32, channels=n) for n in (1, channels))
    images = noise(2, 32, 1)
    expected = grey.forward(images, "stride2")
    np.testing.assert_allclose(
        many.forward(images.repeat(channels, 3), "stride2"), expected, atol=1e-4
    )
    assert (many.state_dict()["1.weight"][:, 0] != many.state_dict()["1.weight"][:, 1]).all()


@pytest.mark.parametrize(
    "network, parameters",
    [
        (models.mobilenetv3_small, 2_542_856),
        (models.mobilenetv3_large, 5_483_032),
        (models.efficientnet_b0, 5_288_548),
        (models.convnext_atto, 3_695_520),
        (models.resnet50, 25_557_032),
    ],
    ids=repr,
)
def test_a_network_has_its_published_size_and_names_each_scale(network, parameters):
    cnn = network(size=64)
    learned = (v for k, v in cnn.state_dict().items() if "running" not in k and k[:2] != "0.")
    assert sum(array.size for array in learned) == parameters
    images = noise(1, 64)
    for stride in (4, 8, 16, 32):
        assert cnn.forward(images, f"stride{stride}").shape[1] == 64 // stride
    np.testing.assert_array_equal(cnn.forward(images, "features"), cnn.forward(images, -2))


@pytest.mark.parametrize("loss", ["squared_error", "binary_cross_entropy"])
def test_the_loss_makes_a_model_of_numbers_or_of_tags(weights, loss):
    images, dark = noise(16, 32), np.arange(16) % 2
    images[dark == 1] //= 4
    targets = np.c_[dark, 1 - dark] * (1 if loss == "binary_cross_entropy" else 500.0)
    cnn = models.resnet18(2, weights, size=32, loss=loss, seed=0)
    cnn.frozen = range(12)
    cnn.train(Dataset(images, targets), 100)
    answers = cnn.predict_proba(images) if cnn.classes else cnn.predict(images)
    np.testing.assert_allclose(answers, targets, atol=0.3 * targets.max())


def test_a_file_of_something_else(tmp_path):
    with pytest.raises(FileNotFoundError, match=r"model\.safetensors"):
        models.resnet18(2, tmp_path)
    (path := tmp_path / "weights.pth").write_bytes(b"PK\3\4" + bytes(99))
    with pytest.raises(ValueError, match=r"weights\.pth is not a safetensors file"):
        models.resnet18(2, path)
    safetensors.save_file({"conv1.weight": np.ones(3, "f")}, path)
    with pytest.raises(ValueError, match=r"lacks bn1\.bias"):
        models.resnet18(2, path)


@online
def test_the_real_weights_and_preparation():
    download = pytest.importorskip("huggingface_hub").hf_hub_download
    cnn = models.resnet18(pretrained=True)
    config = json.loads(Path(download(REPOSITORY, "config.json")).read_bytes())["pretrained_cfg"]
    assert (config["mean"], config["std"], config["input_size"]) == (MEAN, STD, [3, 224, 224])
    assert cnn.preparation == Preparation(
        224, 224, 3, 255, config["interpolation"], config["crop_pct"]
    )
    digits = np.kron(
        datasets.mnist_sample()[1].images[:2].reshape(2, 28, 28, 1), np.ones((8, 8, 3))
    )
    images = np.concatenate([noise(1, 224), digits])
    assert_equals_pytorch(cnn, download(REPOSITORY, "model.safetensors"), images)


def test_a_failed_download_of_the_pinned_weights_is_a_plain_error(monkeypatch):
    class ProxyError(Exception):
        pass

    def refuse(url):
        raise ProxyError(f"403 for {url.split('/')[-2]}")

    monkeypatch.setattr("huggingface_hub.try_to_load_from_cache", lambda **_: None)
    monkeypatch.setattr("huggingface_hub.get_hf_file_metadata", refuse)
    with pytest.raises(OSError, match=r"cannot download .*403 for [0-9a-f]{40}\. If you have"):
        models.resnet18(pretrained=True)


def test_pretrained_is_a_truth_value_or_a_path(tmp_path, monkeypatch):
    for off in (None, 0, np.False_):
        cnn = models.mobilenetv3_small(2, off, size=32)
        assert cnn.layers[0].to_dict()["normalize"] == "standard"
    for home in ("HOME", "USERPROFILE"):
        monkeypatch.setenv(home, str(tmp_path))
    (tmp_path / "weights").write_text("These are not weights.")
    with pytest.raises(ValueError, match="weights is not a safetensors file"):
        models.mobilenetv3_small(2, "~/weights", size=32)
