"""Published architectures as PyTorch modules, with random weights."""

import torch
from torch import Tensor, nn
from torch.nn import functional

CLASSES = 10
UNET_MAPS = (16, 32, 64, 128)


def double_conv(channels: int, maps: int) -> nn.Sequential:
    """Two padded 3 × 3 convolutions, each with batch norm and ReLU."""
    layers = []
    for inputs in (channels, maps):
        conv = nn.Conv2d(inputs, maps, 3, padding=1, bias=False)
        layers += [conv, nn.BatchNorm2d(maps), nn.ReLU(inplace=True)]
    return nn.Sequential(*layers)


class UNet(nn.Module):
    """Grey images to two classes: max-pooling down, transposed convolutions up, joined skips."""

    def __init__(self) -> None:
        super().__init__()
        rising = UNET_MAPS[-2::-1]
        self.down = nn.ModuleList(map(double_conv, (1, *UNET_MAPS), UNET_MAPS))
        self.enlarge = nn.ModuleList(nn.ConvTranspose2d(2 * maps, maps, 2, 2) for maps in rising)
        self.up = nn.ModuleList(double_conv(2 * maps, maps) for maps in rising)
        self.output = nn.Conv2d(UNET_MAPS[0], 2, 1)

    def forward(self, x: Tensor) -> Tensor:
        skips = [x := self.down[0](x)]
        for block in self.down[1:]:
            skips.append(x := block(functional.max_pool2d(x, 2)))
        for enlarge, block, skip in zip(self.enlarge, self.up, skips[-2::-1], strict=True):
            x = block(torch.cat([skip, enlarge(x)], 1))
        return self.output(x)


def create(source: str) -> tuple[nn.Module, tuple[int, int, int]]:
    """`unet`, `timm:NAME` or `torchvision:NAME`, and an image's channels, height and width."""
    torch.manual_seed(0)
    library, _, name = source.partition(":")
    if library == "timm":
        import timm

        module = timm.create_model(name, num_classes=CLASSES)
        return module, module.pretrained_cfg["input_size"]
    if library == "torchvision":
        from torchvision import models

        # Auxiliary heads are no part of the network that cnnrs trains.
        options = {"aux_logits": False} if name in ("googlenet", "inception_v3") else {}
        side = 299 if name == "inception_v3" else 224
        return models.get_model(name, num_classes=CLASSES, **options), (3, side, side)
    return UNet(), (1, 128, 128)
