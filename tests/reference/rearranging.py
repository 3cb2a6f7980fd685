"""The operators that move values about. A gradient goes back to where its value came from."""

import numpy as np


def mix_pixels(x, rows, columns):
    """`rows[o, i]` is how much of input row i is in output row o, and likewise for columns."""
    return rows @ x @ columns.T, lambda delta: rows.T @ delta @ columns


def pad(x, padding, mode):
    """A border round each map. A negative one crops."""

    def shares(n, before, after):
        if n + min(before, 0) + min(after, 0) < 1 or (
            mode == "reflect" and max(before, after) >= n
        ):
            raise ValueError(f"a side of {n} is too short for this border")
        added = [(max(before, 0), max(after, 0)), (0, 0)]
        padded = np.pad(np.eye(n), added, "constant" if mode == "zeros" else mode)
        return padded[max(-before, 0) :][: n + before + after]

    return mix_pixels(x, shares(x.shape[2], *padding[0]), shares(x.shape[3], *padding[1]))


def upsample(x, scale, mode, align_corners):
    """Each output pixel has a place in the input, and takes from the pixels next to it."""

    def shares(n, factor):
        side = int(n * factor + 1e-6)
        if side < 1:
            raise ValueError(f"nothing is left of a side of {n}")
        if mode == "nearest":
            return np.eye(n)[np.arange(side) * n // side]
        centres = np.clip((np.arange(side) + 0.5) * n / side - 0.5, 0, n - 1)
        places = np.linspace(0, n - 1, side) if align_corners else centres
        return np.maximum(1 - np.abs(places[:, None] - np.arange(n)), 0)

    return mix_pixels(x, shares(x.shape[2], scale[0]), shares(x.shape[3], scale[1]))


def take_channels(x, taken):
    def backward(delta):
        total = np.zeros_like(x)
        total[:, taken] = delta
        return total

    return x[:, taken], backward


def slice_channels(x, start, stop):
    return take_channels(x, np.arange(start, stop))


def shuffle(x, groups):
    """The first channel of each group, then the second of each, and so on."""
    return take_channels(x, np.arange(x.shape[1]).reshape(groups, -1).T.ravel())


def reshape(x, size, channels):
    return x.reshape(len(x), channels, *size), lambda delta: delta.reshape(x.shape)
