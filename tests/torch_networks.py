"""PyTorch modules to import: narrow forms of well-known architectures, and a few others."""

from functools import partial

import timm
import torch
from torch import nn
from torch.nn import functional
from torchvision import models
from torchvision.models import convnext, efficientnet, regnet, resnet

CLASSES = 5


def normed(channels, maps, kernel=3, stride=1):
    conv = nn.Conv2d(channels, maps, kernel, stride, kernel // 2)
    return nn.Sequential(conv, nn.BatchNorm2d(maps), nn.ReLU(inplace=True))


class Function(nn.Module):
    """`forward(self, x)` with named parts."""

    def __init__(self, forward, **parts):
        super().__init__()
        self.function = forward
        for name, part in parts.items():
            setattr(self, name, part)

    def forward(self, x):
        return self.function(self, x)


class UNet(nn.Module):
    def __init__(self, bilinear=False, attention=False):
        super().__init__()
        self.fine, self.coarse = normed(3, 4), normed(4, 8)
        self.up = nn.ConvTranspose2d(8, 8, 2, 2)
        if bilinear:
            self.up = nn.Upsample(scale_factor=2, mode="bilinear", align_corners=True)
        self.gate = attention and nn.Sequential(normed(8, 2, 1), nn.Conv2d(2, 1, 1), nn.Sigmoid())
        self.merge, self.last = normed(12, 4), nn.Conv2d(4, CLASSES, 1)

    def forward(self, x):
        fine = self.fine(x)
        coarse = self.up(self.coarse(functional.max_pool2d(fine, 2)))
        rows, columns = fine.size(2) - coarse.size(2), fine.size(3) - coarse.size(3)
        coarse = functional.pad(coarse, [0, columns, rows // 2, rows - rows // 2])
        fine = fine * self.gate(coarse) if self.gate else fine
        return self.last(self.merge(torch.cat([fine, coarse], 1)))


class CroppingUNet(nn.Module):
    def __init__(self):
        super().__init__()
        self.fine, self.coarse = nn.Conv2d(3, 4, 3), nn.Conv2d(4, 6, 3)
        self.up, self.last = nn.ConvTranspose2d(6, 4, 2, 2), nn.Conv2d(8, CLASSES, 3)

    def forward(self, x):
        fine = self.fine(x).relu()
        coarse = self.up(self.coarse(functional.max_pool2d(fine, 2)).relu())
        top, left = ((fine.shape[axis] - coarse.shape[axis]) // 2 for axis in (2, 3))
        cropped = fine[:, :, top : top + coarse.shape[2], left : left + coarse.shape[3]]
        return self.last(torch.cat([cropped, coarse], 1))


def plain(self, x):
    x = functional.relu(functional.max_pool2d(self.first((x - 0.1) / 0.3), 2, ceil_mode=True))
    x = functional.avg_pool2d(self.second(x), 2).tanh()
    x = functional.leaky_relu(self.norm(self.hidden(x.view(x.size(0), -1))), 0.2)
    return self.last(functional.dropout(x, 0.0, self.training))


def signal(self, x):
    x = self.body(x)
    return self.last(functional.adaptive_avg_pool1d(x, 1).squeeze(-1) + x.amax(2) + x.mean(2))


def attention(self, x):
    """Squeeze-and-excitation as it is usually written, and then CBAM's gate for each pixel."""
    x = self.first(x)
    x = x * self.excite(x.mean((2, 3))).view(x.size(0), -1, 1, 1).expand_as(x)
    both = torch.cat([x.mean(1, keepdim=True), x.max(1, keepdim=True)[0]], 1)
    return self.last((x * self.gate(both).sigmoid()).permute(0, 2, 3, 1).flatten(1))


def bare(self, x):
    """Parameters that no module holds."""
    x = functional.conv2d(x, self.kernel, self.offsets).relu() - self.shift
    return (self.gain * x).flatten(2).mean(2) @ self.square @ self.matrix


def parameter(*shape):
    return nn.Parameter(torch.randn(shape) / 2)


def tiny_efficientnet(fused):
    first = efficientnet.FusedMBConvConfig if fused else efficientnet.MBConvConfig
    blocks = [first(2, 3, 2, 8, 8, 2), efficientnet.MBConvConfig(4, 5, 2, 8, 16, 2)]
    norm = partial(nn.BatchNorm2d, eps=1e-3, momentum=0.01)
    return efficientnet.EfficientNet(blocks, 0.2, 0.2, CLASSES, norm)


def from_timm(name, **options):
    return lambda: timm.create_model(name, num_classes=CLASSES, **options)


def from_torchvision(name, **options):
    return lambda: models.get_model(name, num_classes=CLASSES, **options)


def vgg():
    model = models.VGG(models.vgg.make_layers([4, "M", 8, 8, "M"], True), CLASSES, False)
    model.classifier = nn.Sequential(
        nn.Linear(392, 9), nn.ReLU(), nn.Dropout(), nn.Linear(9, CLASSES)
    )
    return model


def alexnet():
    model = models.AlexNet(CLASSES)
    model.classifier = nn.Sequential(nn.Dropout(), nn.Linear(9216, CLASSES))
    return model


def deeplab():
    backbone = Function(lambda self, x: {"out": self.body(x)}, body=normed(3, 8, stride=4))
    head = models.segmentation.deeplabv3.ASPP(8, (1, 2, 3), 8)
    auxiliary = nn.Conv2d(8, CLASSES, 1)
    return models.segmentation.DeepLabV3(backbone, nn.Sequential(head, auxiliary))


# Each module's maker, and the shape of one image.
NETWORKS = {
    "AlexNet": (alexnet, (3, 223, 223)),
    "VGG": (vgg, (3, 28, 28)),
    "ResNeXt": (
        lambda: resnet.ResNet(resnet.Bottleneck, [1] * 4, CLASSES, groups=4, width_per_group=2),
        (3, 48, 48),
    ),
    "SE-ResNet": (from_timm("seresnet18", layers=(1,) * 4, channels=(16,) * 4), (3, 48, 48)),
    "ECA-ResNet": (from_timm("ecaresnet26t", layers=(1,) * 4, channels=(8,) * 4), (3, 48, 48)),
    "ResNetV2 with group norm": (
        from_timm("resnetv2_50d_gn", layers=(1, 1), channels=(128, 128)),
        (3, 32, 32),
    ),
    "MobileNetV2": (
        from_torchvision("mobilenet_v2", inverted_residual_setting=[[1, 8, 1, 1], [4, 8, 2, 2]]),
        (3, 16, 16),
    ),
    "MobileNetV3": (from_torchvision("mobilenet_v3_small", width_mult=0.25), (3, 64, 64)),
    "MobileNetV4": (from_timm("mobilenetv4_conv_small_035"), (3, 64, 64)),
    "EfficientNet": (partial(tiny_efficientnet, False), (3, 24, 24)),
    "EfficientNetV2": (partial(tiny_efficientnet, True), (3, 24, 24)),
    "tf_EfficientNet": (from_timm("test_efficientnet", pad_type="same"), (3, 66, 64)),
    "RegNetY": (
        lambda: regnet.RegNet(
            regnet.BlockParams([1, 2], [16, 32], [8, 8], [1, 1], [2, 2], 0.25), CLASSES
        ),
        (3, 24, 24),
    ),
    "DenseNet": (lambda: models.DenseNet(4, (2, 3), 8, 2, 0.1, CLASSES), (3, 32, 32)),
    "SqueezeNet": (from_torchvision("squeezenet1_1"), (3, 52, 52)),
    "ShuffleNetV2": (
        lambda: models.ShuffleNetV2([2, 2, 2], [8, 12, 20, 28, 16], CLASSES),
        (3, 64, 64),
    ),
    "GhostNet": (from_timm("ghostnet_050"), (3, 64, 64)),
    "ConvNeXt": (
        lambda: convnext.ConvNeXt(
            [convnext.CNBlockConfig(8, 16, 2), convnext.CNBlockConfig(16, None, 1)],
            0.2,
            num_classes=CLASSES,
        ),
        (3, 24, 24),
    ),
    "timm's ConvNeXt": (
        from_timm("convnext_atto", depths=(1,) * 4, dims=(8,) * 4, drop_path_rate=0.2),
        (3, 64, 64),
    ),
    "DeepLab": (deeplab, (3, 24, 20)),
    "U-Net": (UNet, (3, 12, 16)),
    "bilinear U-Net": (partial(UNet, bilinear=True), (3, 13, 10)),
    "attention U-Net": (partial(UNet, attention=True), (3, 8, 8)),
    "cropping U-Net": (CroppingUNet, (3, 18, 22)),
    "autoencoder": (
        lambda: nn.Sequential(
            *[nn.Conv2d(1, 4, 3, 2, 1, padding_mode="reflect"), nn.InstanceNorm2d(4), nn.ELU()],
            *[nn.Flatten(), nn.Linear(64, 6), nn.LayerNorm(6), nn.Linear(6, 32)],
            *[nn.Unflatten(1, (2, 4, 4)), nn.ConvTranspose2d(2, CLASSES, 3, 2, 1, 1)],
        ),
        (1, 8, 8),
    ),
    "super-resolution": (
        lambda: nn.Sequential(
            *[nn.Conv2d(1, 4, 3, padding=2, dilation=2), nn.PReLU(), nn.Conv2d(4, 8, 1)],
            *[nn.PReLU(8), nn.PixelShuffle(2), nn.GELU("tanh"), nn.Conv2d(2, CLASSES, 3)],
        ),
        (1, 6, 5),
    ),
    "plain": (
        lambda: Function(
            plain,
            first=nn.Conv2d(1, 4, 4, padding="same"),
            second=nn.Conv2d(4, 6, 3, groups=2),
            hidden=nn.Linear(24, 7, bias=False),
            norm=nn.BatchNorm1d(7, eps=1e-2, momentum=0.3, affine=False),
            last=nn.Linear(7, CLASSES),
        ),
        (1, 13, 13),
    ),
    "signal": (
        lambda: Function(
            signal,
            body=nn.Sequential(
                *[nn.Conv1d(2, 4, 5, padding=2), nn.BatchNorm1d(4), nn.ReLU(), nn.MaxPool1d(2)],
                *[nn.Conv1d(4, 6, 3), nn.AvgPool1d(3, 2, 1, ceil_mode=True)],
            ),
            last=nn.Linear(6, CLASSES),
        ),
        (2, 20),
    ),
    "attention": (
        lambda: Function(
            attention,
            first=normed(3, 4),
            excite=nn.Sequential(nn.Linear(4, 4), nn.Hardsigmoid()),
            gate=nn.Conv2d(2, 1, 3, padding=1),
            last=nn.Linear(120, CLASSES),
        ),
        (3, 6, 5),
    ),
    "bare parameters": (
        lambda: Function(
            bare,
            kernel=parameter(4, 3, 3, 3),
            offsets=parameter(4),
            shift=parameter(4, 1, 1),
            gain=parameter(),
            square=parameter(4, 4),
            matrix=parameter(4, CLASSES),
        ),
        (3, 6, 5),
    ),
}
