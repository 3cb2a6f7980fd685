"""Draws ordinary networks from a seed: classifiers and small U-Nets."""

from collections.abc import Iterator
from dataclasses import dataclass
from random import Random

import blocks
from blocks import Block, Draft
from cases import Case

from cnnrs import Layer

SIDES = [16, 24, 28, 32, 48, 64, 96, 128, 224]
UNET_SIDES = [32, 48, 64, 96, 128]
BATCHES = [8, 16, 32, 50, 64, 100, 128, 256]
UNET_BATCHES = [2, 4, 8, 16]
BLOCKS: list[Block] = [
    blocks.plain,
    blocks.separable,
    blocks.residual,
    blocks.inverted,
    blocks.dilated,
    blocks.concatenated,
    blocks.shuffled,
    blocks.convnext,
]
UNET_BLOCKS: list[Block] = [blocks.plain, blocks.plain, blocks.residual, blocks.dilated]
# Every twenty networks have each of these: whether it segments, and its kind of block.
KINDS = [(False, block) for block in 2 * BLOCKS] + [(True, block) for block in UNET_BLOCKS]
# These keep a peer's slowest call under about half a second.
MOST_OPERATIONS_AN_IMAGE = 250e6
MOST_OPERATIONS_A_STEP = 15e9
MOST_VALUES_A_LAYER = 2**18


@dataclass(frozen=True, kw_only=True)
class Drawn(Case):
    """A case with its network in the shorthand of `blocks`."""

    shorthand: str


def classifier(d: Draft, block: Block) -> Iterator[str]:
    """Blocks that widen as the maps shrink, then a head."""
    rng = d.rng
    maps = rng.choice([4, 6, 8, 11, 16, 16, 20, 24, 32, 32, 45, 64, 64])
    for stage in range(rng.randint(2, 5)):
        if d.size[1] >= 4 and (d.signal or d.size[0] >= 4):
            # The maps are halved by a stride, by pooling, or when they are large by both.
            large = d.size[0] * d.size[1] * maps > MOST_VALUES_A_LAYER
            stride = 2 if large or rng.random() < 0.3 else 1
            yield (block if stage else blocks.plain)(d, maps, stride)
            if large or stride == 1:
                yield d.pool()
            maps = min(256, rng.choice([maps, 2 * maps, 2 * maps, 3 * maps // 2 + 1]))
    if d.size[0] * d.size[1] * d.channels > 20_000 or rng.random() < 0.35:
        d.add(Layer.buildGlobalSampLayer())
        yield "global"
    if units := rng.choice([0, 0, 64, 100, 256, 512, 1024]):
        d.add(Layer.buildDenseLayer(units, activation=d.activation))
        yield f"d{units}"
        if rng.random() < 0.3:
            d.add(Layer.buildDropoutLayer(0.5))
            yield "dropout"
    d.add(
        Layer.buildOutputLayer(classes := rng.choice([2, 5, 10, 10, 37, 100]), activation="softmax")
    )
    yield f"d{classes}"


def unet(d: Draft, block: Block) -> Iterator[str]:
    """Two or three levels down, and back up with each level's maps concatenated."""
    rng, skips = d.rng, []
    maps = rng.choice([4, 8, 8, 12, 16, 16, 24])
    how = rng.choice(["transposed", "transposed", "nearest", "bilinear"])
    for _ in range(rng.randint(2, 3)):
        yield block(d, maps, 1)
        skips.append((d.last, maps))
        yield d.pool()
        maps *= 2
    yield block(d, maps, 1)
    for skip, maps in reversed(skips):
        yield f"cat({blocks.enlarge(d, maps, how)})"
        d.join(skip, maps)
        yield blocks.plain(d, maps, 1)
    d.add(Layer.buildPixelOutputLayer(classes := rng.choice([2, 2, 3, 5])))
    yield f"pixels{classes}"


def draw_size(rng: Random, segments: bool) -> tuple[int, int]:
    """An image's or a signal's, which a U-Net can halve three times."""
    if rng.random() < 0.15:
        return (1, rng.choice([128, 1024, 3000] if segments else [128, 500, 1024, 3000]))
    side = rng.choice(UNET_SIDES if segments else SIDES)
    narrower = side - 16 if segments else max(16, 3 * side // 4)
    return (side, rng.choice([side, side, side, narrower]))


def draw_case(seed: int, number: int) -> Drawn:
    """One network of a draw, which does not depend on the others."""
    rng = Random(f"{seed}/{number}")
    segments, block = Random(seed).sample(KINDS, len(KINDS))[number % len(KINDS)]
    # The size is drawn once, or the limits on work would weed out the large ones.
    size = draw_size(rng, segments)
    while True:
        d, batch = Draft(rng, size), rng.choice(UNET_BATCHES if segments else BATCHES)
        words = [f"{size[0]}×{size[1]}×{d.channels}", *(unet if segments else classifier)(d, block)]
        shorthand = f"{' '.join(words)}; {d.activation}, {d.norm} norm, batch {batch}"
        prediction_batch = batch if segments else Case.prediction_batch
        case = Drawn(str(number), d.builder.layers, batch, prediction_batch, shorthand=shorthand)
        cnn = case.build()
        step = cnn.training_operations * batch
        if cnn.operations <= MOST_OPERATIONS_AN_IMAGE and step <= MOST_OPERATIONS_A_STEP:
            return case
