"""Whole networks from PyTorch: through `from_torch`, and through both of its ONNX exporters."""

import functools

import pytest

from cnnrs import CNN

torch = pytest.importorskip("torch")
for needed in ("onnxscript", "timm", "torchvision"):
    pytest.importorskip(needed)
from torch_checks import output_error, step_errors, stirred, without_dropout  # noqa: E402
from torch_networks import NETWORKS  # noqa: E402

pytestmark = pytest.mark.filterwarnings("ignore")

ANY_BATCH = {
    "dynamo": {"dynamo": True, "dynamic_shapes": [{0: "N"}], "optimize": False},
    "TorchScript": {
        "dynamo": False,
        "input_names": ["x"],
        "dynamic_axes": {"x": {0: "N"}},
        "do_constant_folding": False,
    },
}


@functools.cache
def network(name):
    torch.manual_seed(1)
    make, shape = NETWORKS[name]
    x = torch.randn(4, *shape)
    return stirred(make(), x), x


def exported(path, module, example, **options):
    torch.onnx.export(module, (example,), path, verbose=False, **options)
    return path


@pytest.mark.parametrize("name", NETWORKS)
def test_a_module_predicts_the_same(name):
    module, x = network(name)
    assert output_error(CNN.from_torch(module, x[:1], output="linear"), module, x) < 2e-5


@pytest.mark.parametrize("name", NETWORKS)
def test_one_step_is_pytorch_s(name):
    module, x = network(name)
    torch.manual_seed(0)
    # Rounding can put a value on the other side of a ReLU's kink. A fault shows in every batch.
    errors = (step_errors(without_dropout(module), torch.randn_like(x)) for _ in range(3))
    assert any(ours < 1e-3 + 3 * rounding < 0.03 for ours, rounding in errors)


@pytest.mark.parametrize("dynamo", [True, False], ids=["dynamo", "TorchScript"])
@pytest.mark.parametrize("name", NETWORKS)
def test_an_export_predicts_the_same(tmp_path, name, dynamo):
    module, x = network(name)
    path = exported(tmp_path / "model.onnx", module, x[:1], dynamo=dynamo)
    assert output_error(CNN.from_onnx(path, output="linear"), module, x) < 2e-5


@pytest.mark.parametrize("exporter", ANY_BATCH)
@pytest.mark.parametrize("name", ["plain", "signal", "attention", "ShuffleNetV2", "ConvNeXt"])
def test_an_unfolded_export_for_any_batch(tmp_path, name, exporter):
    module, x = network(name)
    path = exported(tmp_path / "model.onnx", module, x[:2], **ANY_BATCH[exporter])
    assert output_error(CNN.from_onnx(path, output="linear"), module, x) < 2e-5


@pytest.mark.parametrize("batch", [None, [{0: "N"}]], ids=["fixed", "any batch"])
@pytest.mark.parametrize("size", [(1, 1), (2, 2), (13, 4)])
def test_dynamo_s_adaptive_pooling_with_uneven_windows(tmp_path, size, batch):
    layers = [torch.nn.Conv2d(2, 3, 1), torch.nn.AdaptiveAvgPool2d((6, 7)), torch.nn.Flatten()]
    module, x = torch.nn.Sequential(*layers), torch.randn(3, 2, *size)
    path = exported(tmp_path / "model.onnx", module, x, dynamo=True, dynamic_shapes=batch)
    assert output_error(CNN.from_onnx(path, output="linear", channels_last=False), module, x) < 2e-5


@pytest.mark.parametrize("opset", [9, 11, 14])
@pytest.mark.parametrize("name", ["MobileNetV3", "timm's ConvNeXt", "ResNetV2 with group norm"])
def test_an_older_opset_spells_out_activations_and_norms(tmp_path, name, opset):
    module, x = network(name)
    path = exported(tmp_path / "model.onnx", module, x[:1], dynamo=False, opset_version=opset)
    assert output_error(CNN.from_onnx(path, output="linear"), module, x) < 2e-5


@pytest.mark.parametrize("name", ["U-Net", "DeepLab", "cropping U-Net"])
def test_an_export_of_any_size_takes_other_sizes(tmp_path, name):
    module, x = network(name)
    axes = {"input_names": ["x"], "dynamic_axes": {"x": {0: "N", 2: "H", 3: "W"}}}
    path = exported(tmp_path / "model.onnx", module, x, dynamo=False, **axes)
    cnn = CNN.from_onnx(path, output="linear", size=(20, 24))
    assert cnn.input_shape == (20, 24, 3)
    for size in [(20, 24), (36, 28)]:
        assert output_error(cnn, module, torch.randn(2, 3, *size)) < 2e-5
