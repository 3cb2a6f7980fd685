"""A made-up task of large colour images: four kinds of ground, and rare discs among decoys.

Two kinds share their colour and differ in texture, and each image has a light of its own.
"""

from __future__ import annotations

import numpy as np
from PIL import Image

COLOURS = np.array([[90, 120, 70], [90, 120, 70], [130, 115, 85], [80, 105, 105]], np.float32)
GRAINS = (2, 7, 4, 16)
DISC = np.array([165, 110, 95], np.float32)


def _noise(random: np.random.Generator, side: int, grain: int) -> np.ndarray:
    coarse = random.standard_normal((side // grain + 2,) * 2, np.float32)
    return np.asarray(Image.fromarray(coarse).resize((side, side), Image.Resampling.BICUBIC))


def landscape(seed: int, side: int = 1024) -> tuple[np.ndarray, np.ndarray]:
    """Return an 8-bit image, and its mask of five classes. The last covers about 1%."""
    random = np.random.default_rng(seed)
    heights = [_noise(random, side, 200) + random.normal(0, 0.5) for _ in GRAINS]
    mask = np.argmax(heights, axis=0).astype(np.uint8)
    texture = np.choose(mask, [_noise(random, side, grain) for grain in GRAINS])
    tint = np.dstack([_noise(random, side, 90) for _ in "rgb"])
    image = COLOURS[mask] + 14 * texture[..., None] + 9 * tint
    for number in range(side**2 // 9000):
        radius = int(random.integers(5, 11))
        top, left = random.integers(0, side - 2 * radius - 1, 2)
        y, x = np.ogrid[-radius : radius + 1, -radius : radius + 1]
        box = np.s_[top : top + 2 * radius + 1, left : left + 2 * radius + 1]
        shape = y**2 + x**2 <= radius**2 if number % 2 else abs(y + 0 * x) <= radius // 2
        image[box][shape] = DISC + random.normal(0, 10, 3)
        if number % 2:
            mask[box][shape] = 4
    image = image * random.uniform(0.6, 1.3) + random.normal(0, 5, image.shape)
    return image.clip(0, 255).astype(np.uint8), mask
