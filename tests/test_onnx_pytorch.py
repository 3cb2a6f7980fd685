"""`from_onnx` on what PyTorch's two exporters write."""

import numpy as np
import pytest

from cnnrs import CNN, Dataset

torch = pytest.importorskip("torch")
pytest.importorskip("onnxscript")
from onnx_graphs import assert_close  # noqa: E402
from torch import nn  # noqa: E402
from torch.nn import functional  # noqa: E402

pytestmark = pytest.mark.filterwarnings("ignore")


class Plain(nn.Module):
    shape = (1, 13, 13)

    def __init__(self):
        super().__init__()
        self.first, self.second = nn.Conv2d(1, 4, 4, padding="same"), nn.Conv2d(4, 6, 3, groups=2)
        self.hidden, self.norm = nn.Linear(24, 7, bias=False), nn.BatchNorm1d(7)
        self.last = nn.Linear(7, 3)

    def forward(self, x):
        x = functional.relu(functional.max_pool2d(self.first((x - 0.1) / 0.3), 2, ceil_mode=True))
        x = functional.avg_pool2d(self.second(x), 2).tanh()
        x = functional.leaky_relu(self.norm(self.hidden(x.view(x.size(0), -1))))
        return functional.log_softmax(self.last(functional.dropout(x, 0.5, self.training)), 1)


def normed(channels, maps, kernel=3, stride=1):
    conv = nn.Conv2d(channels, maps, kernel, stride, kernel // 2, bias=False)
    return nn.Sequential(conv, nn.BatchNorm2d(maps))


class Residual(nn.Module):
    shape = (3, 12, 12)

    def __init__(self):
        super().__init__()
        self.stem = nn.Sequential(normed(3, 4), nn.SiLU(), nn.MaxPool2d(3, 2, 1))
        self.first = nn.Sequential(nn.BatchNorm2d(4), nn.ReLU(), normed(4, 4))
        self.second = nn.Sequential(normed(4, 8, stride=2), nn.ReLU(), normed(8, 8))
        self.projection = normed(4, 8, 1, 2)
        self.head = nn.Sequential(nn.AdaptiveAvgPool2d(1), nn.Flatten(), nn.Linear(8, 3))

    def forward(self, x):
        x = self.stem(x)
        x = x + self.first(x)
        return self.head((self.projection(x) + self.second(x)).relu())


class Signal(nn.Module):
    shape = (2, 20)

    def __init__(self):
        super().__init__()
        first = [nn.Conv1d(2, 4, 5, padding=2), nn.BatchNorm1d(4), nn.ReLU(), nn.MaxPool1d(2)]
        self.body = nn.Sequential(*first, nn.Conv1d(4, 6, 3), nn.AvgPool1d(2))
        self.last = nn.Linear(6, 3)

    def forward(self, x):
        x = self.body(x)
        pooled = functional.adaptive_avg_pool1d(x, 1).squeeze(-1) + x.amax(2) + x.mean(2)
        return self.last(pooled.reshape(-1, 6)).softmax(1)


EXPORTERS = {
    "dynamo": {"dynamo": True},
    "dynamo, any batch, unfolded": {
        "dynamo": True,
        "dynamic_shapes": [{0: "N"}],
        "optimize": False,
    },
    "TorchScript": {"dynamo": False},
    "TorchScript, any batch, unfolded": {
        "dynamo": False,
        "input_names": ["x"],
        "dynamic_axes": {"x": {0: "N"}},
        "do_constant_folding": False,
    },
}


@pytest.mark.parametrize("exporter", EXPORTERS)
@pytest.mark.parametrize("kind", [Plain, Residual, Signal])
def test_an_export_predicts_the_same_and_trains_on(tmp_path, kind, exporter):
    torch.manual_seed(0)
    model, x, options = kind(), torch.randn(6, *kind.shape), EXPORTERS[exporter]
    with torch.no_grad():
        model(3 * x + 1)  # gives the batch norms statistics
        outputs = model.eval()(x)
    example = x[:2] if "any batch" in exporter else x[:1]
    torch.onnx.export(model, (example,), tmp_path / "model.onnx", verbose=False, **options)

    cnn = CNN.from_onnx(tmp_path / "model.onnx", output="softmax", seed=0)
    data = Dataset(np.moveaxis(x.numpy(), 1, -1), [0, 1, 2] * 2)
    assert_close(cnn.forward(data), (outputs if kind is Signal else outputs.softmax(1)).numpy())
    losses = cnn.train(data, 30).loss
    assert losses[-1] < losses[0]
