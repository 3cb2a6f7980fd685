"""The sliding windows that convolution and pooling share."""

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view


def spans(kernel, dilation):
    """The cells from a window's first to its last, on each axis."""
    return [d * (k - 1) + 1 for k, d in zip(kernel, dilation, strict=True)]


def borders(size, span, stride, padding):
    """The cells added (before, after) the rows and the columns."""
    if padding != "same":
        return [(cells, cells) if np.isscalar(cells) else cells for cells in padding]
    axes = zip(size, span, stride, strict=True)
    totals = [max((-(-n // s) - 1) * s + k - n, 0) for n, k, s in axes]
    return [(total // 2, total - total // 2) for total in totals]


def gather(x, kernel, stride, dilation):
    """Every window of the maps, as patches of shape (N, C, rows, columns, height, width)."""
    patches = sliding_window_view(x, spans(kernel, dilation), axis=(2, 3))
    return patches[:, :, :: stride[0], :: stride[1], :: dilation[0], :: dilation[1]]


def scatter(patches, size, stride, dilation):
    """The reverse: adds each patch to maps of `size`, where `gather` would have taken it."""
    count, channels, rows, columns, *kernel = patches.shape
    total = np.zeros((count, channels, *size))
    for i, j in np.ndindex(*kernel):
        cells = total[:, :, i * dilation[0] :: stride[0], j * dilation[1] :: stride[1]]
        cells[:, :, :rows, :columns] += patches[..., i, j]
    return total


def windows(x, kernel, stride, padding, dilation=(1, 1), fill=0.0):
    """The patches of the maps padded with `fill`."""
    height, width = size = x.shape[2:]
    (top, bottom), (left, right) = borders(size, spans(kernel, dilation), stride, padding)
    padded = np.pad(x, [(0, 0), (0, 0), (top, bottom), (left, right)], constant_values=fill)

    def backward(delta):
        total = scatter(delta, padded.shape[2:], stride, dilation)
        return total[:, :, top : top + height, left : left + width]

    return gather(padded, kernel, stride, dilation), backward
