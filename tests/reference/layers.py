"""The arithmetic of each layer over (N, C, H, W) arrays.

Every function returns its output and a function from the output's gradient to the inputs'.
"""

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

LEAKY_SLOPE = 0.01
NORM_EPSILON = 1e-5
PIXELS = (0, 2, 3)


def first_largest(scores):
    """The winner along the last axis; the first wins a tie."""
    return scores.argmax(-1)


def per_channel(values):
    return np.reshape(values, (1, -1, 1, 1))


def activate(name, x, choose=first_largest):
    if name in ("relu", "leaky_relu"):
        positive = choose(np.stack([np.zeros_like(x), x], axis=-1)) == 1
        slope = np.where(positive, 1.0, LEAKY_SLOPE if name == "leaky_relu" else 0.0)
        return slope * x, lambda delta: slope * delta
    if name == "softmax":
        y = np.exp(x - x.max(1, keepdims=True))
        y /= y.sum(1, keepdims=True)
        return y, lambda delta: y * (delta - (delta * y).sum(1, keepdims=True))
    sigmoid = np.exp(-np.logaddexp(0, -x))
    y, slope = {
        "linear": (x, 1.0),
        "sigmoid": (sigmoid, sigmoid * (1 - sigmoid)),
        "tanh": (np.tanh(x), 1 - np.tanh(x) ** 2),
        "silu": (x * sigmoid, sigmoid * (1 + x * (1 - sigmoid))),
    }[name]
    return y, lambda delta: slope * delta


def borders(size, kernel, stride, padding):
    """The cells added (before, after) the rows and the columns."""
    if padding != "same":
        return [(cells, cells) for cells in padding]
    totals = [
        max((-(-n // s) - 1) * s + k - n, 0) for n, k, s in zip(size, kernel, stride, strict=True)
    ]
    return [(total // 2, total - total // 2) for total in totals]


def windows(x, kernel, stride, padding, fill=0.0):
    """Every window of the padded maps, as (N, C, rows, columns, height, width)."""
    (top, bottom), (left, right) = borders(x.shape[2:], kernel, stride, padding)
    padded = np.pad(x, [(0, 0), (0, 0), (top, bottom), (left, right)], constant_values=fill)
    y = sliding_window_view(padded, kernel, axis=(2, 3))[:, :, :: stride[0], :: stride[1]]

    def backward(delta):
        total = np.zeros_like(padded)
        rows, columns = y.shape[2:4]
        for i, j in np.ndindex(*kernel):
            total[:, :, i :: stride[0], j :: stride[1]][:, :, :rows, :columns] += delta[..., i, j]
        return total[:, :, top : top + x.shape[2], left : left + x.shape[3]]

    return y, backward


def convolve(x, weight, stride, padding, groups):
    """Cross-correlation; the backward function gives the gradients of `x` and `weight`."""
    patches, unpatch = windows(x, weight.shape[2:], stride, padding)
    count, _, rows, columns, height, width = patches.shape
    grouped = patches.reshape(count, groups, -1, rows, columns, height, width)
    kernels = weight.reshape(groups, -1, *weight.shape[1:])
    y = np.einsum("ngcyxij,gmcij->ngmyx", grouped, kernels, optimize=True)

    def backward(delta):
        delta = delta.reshape(y.shape)
        to_patches = np.einsum("ngmyx,gmcij->ngcyxij", delta, kernels, optimize=True)
        to_kernels = np.einsum("ngmyx,ngcyxij->gmcij", delta, grouped, optimize=True)
        return unpatch(to_patches.reshape(patches.shape)), to_kernels.reshape(weight.shape)

    return y.reshape(count, -1, rows, columns), backward


def connect(x, weight):
    """A dense layer; the backward function gives the gradients of `x` and `weight`."""
    flat = x.reshape(len(x), -1)

    def backward(delta):
        delta = delta[:, :, 0, 0]
        return (delta @ weight).reshape(x.shape), delta.T @ flat

    return (flat @ weight.T)[:, :, None, None], backward


def mean_pool(x, size, stride, padding):
    patches, unpatch = windows(x, size, stride, padding)
    share = np.full(size, 1 / np.prod(size))
    return patches.mean((4, 5)), lambda delta: unpatch(delta[..., None, None] * share)


def max_pool(x, size, stride, padding, choose=first_largest):
    patches, unpatch = windows(x, size, stride, padding, fill=-np.inf)
    cells = patches.reshape(*patches.shape[:4], -1)
    won = np.arange(cells.shape[-1]) == choose(cells)[..., None]
    y = np.where(won, cells, 0).sum(-1)
    return y, lambda delta: unpatch((won * delta[..., None]).reshape(patches.shape))


def standardise_by_batch(x, rounded):
    """Batch norm in training, before its scale and shift. `rounded` sees the terms that cancel."""
    deviation = np.sqrt(x.var(PIXELS, keepdims=True) + NORM_EPSILON)
    y = (x - rounded(x.mean(PIXELS, keepdims=True))) / deviation

    def backward(delta):
        through_mean = delta.mean(PIXELS, keepdims=True)
        through_variance = y * (delta * y).mean(PIXELS, keepdims=True)
        return (delta - rounded(through_mean) - rounded(through_variance)) / deviation

    return y, backward


def standardise_by(x, mean, variance):
    """Batch norm on running statistics, before its scale and shift."""
    deviation = per_channel(np.sqrt(variance + NORM_EPSILON))
    return (x - per_channel(mean)) / deviation, lambda delta: delta / deviation
