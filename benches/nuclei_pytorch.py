"""The peer on the nuclei: a U-Net in PyTorch, trained for a given time.

    python benches/nuclei_pytorch.py NUCLEI [--seconds 120]

NUCLEI holds train/ and test/, each with images/ and masks/. The network has two 3 × 3 convolutions
with batch norm at each of 16, 32, 64 and 128 maps. It learns from 128-pixel patches with flips and
turns, on cross-entropy and Dice. The time includes reading the files.
"""

import argparse
import math
import time
from pathlib import Path

import numpy as np
import torch
from architectures import UNet
from PIL import Image
from torch.nn import functional

PATCH, BATCH, RATE = 128, 8, 0.003


def read(folder):
    """Return each standardised grey image with its mask, as (2, height, width)."""
    pairs = []
    for path in sorted((folder / "images").iterdir()):
        image = np.asarray(Image.open(path).convert("F"))
        mask = np.asarray(Image.open(folder / "masks" / f"{path.stem}.png")) > 0
        pairs.append(torch.from_numpy(np.stack([(image - image.mean()) / image.std(), mask])))
    return pairs


def patch(pair, random):
    top, left = (random.integers(side - PATCH + 1) for side in pair.shape[1:])
    cut = pair[:, top : top + PATCH, left : left + PATCH].rot90(int(random.integers(4)), (1, 2))
    return cut.flip(2) if random.integers(2) else cut


def loss_of(logits, masks):
    chances = logits.softmax(1)[:, 1]
    dice = (2 * (chances * masks).sum() + 1) / (chances.sum() + masks.sum() + 1)
    return functional.cross_entropy(logits, masks.long()) + 1 - dice


def train(folder, seconds):
    began, random = time.perf_counter(), np.random.default_rng(0)
    pairs, model = read(folder), UNet().to(memory_format=torch.channels_last)
    optimizer, patches = torch.optim.AdamW(model.parameters(), RATE, fused=True), 0
    while (share := (time.perf_counter() - began) / seconds) < 1:
        rate = RATE * min(patches / (50 * BATCH) + 0.02, (1 + math.cos(math.pi * share)) / 2)
        optimizer.param_groups[0]["lr"] = rate
        batch = torch.stack([patch(pairs[at], random) for at in random.choice(len(pairs), BATCH)])
        optimizer.zero_grad()
        images = batch[:, :1].contiguous(memory_format=torch.channels_last)
        loss_of(model(images), batch[:, 1]).backward()
        optimizer.step()
        patches += BATCH
    return model.eval(), patches


@torch.inference_mode()
def mean_iou(model, folder):
    scores = []
    for image, mask in read(folder):
        height, width = image.shape
        padded = functional.pad(image[None, None], (0, -width % 8, 0, -height % 8), "replicate")
        found, actual = model(padded)[0, :, :height, :width].argmax(0) > 0, mask > 0
        scores.append(float((found & actual).sum() / (found | actual).sum()))
    return np.mean(scores)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("nuclei", type=Path)
    parser.add_argument("--seconds", type=float, default=120)
    options = parser.parse_args()
    torch.manual_seed(0)
    torch.set_flush_denormal(True)
    model, patches = train(options.nuclei / "train", options.seconds)
    iou = mean_iou(model, options.nuclei / "test")
    print(f"| PyTorch, {patches:,} patches | IoU {iou:.3f} | {options.seconds:.0f} |")


if __name__ == "__main__":
    main()
