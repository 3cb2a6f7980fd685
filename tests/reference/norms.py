"""The norms, before their scale and shift. They differ only in which values share statistics."""

import numpy as np

from .linear import PIXELS, in_groups, per_channel


def standardise(x, axes, eps, rounded):
    """A mean of 0 and a deviation of 1 over `axes`. `rounded` sees the statistics."""
    deviation = rounded(np.sqrt(x.var(axes, keepdims=True) + eps))
    y = (x - rounded(x.mean(axes, keepdims=True))) / deviation

    def backward(delta):
        through_mean = rounded(delta.mean(axes, keepdims=True))
        through_variance = y * rounded((delta * y).mean(axes, keepdims=True))
        return (delta - through_mean - through_variance) / deviation

    return y, backward


def batch_norm(x, eps, rounded):
    """Each channel, over the whole batch."""
    return standardise(x, PIXELS, eps, rounded)


def layer_norm(x, eps, rounded):
    """The channels of each pixel."""
    return standardise(x, 1, eps, rounded)


def group_norm(x, groups, eps, rounded):
    """Each group of channels, over one image."""
    y, backward = standardise(in_groups(x, groups), (2, 3, 4), eps, rounded)
    return y.reshape(x.shape), lambda delta: backward(in_groups(delta, groups)).reshape(x.shape)


def image_norm(x, apart):
    """Each image by its own robust statistics, or with `apart` each of its channels by theirs.

    The statistics are taken as given, so no gradient passes through them.
    """
    count, channels, height, width = x.shape
    groups = x.reshape(count, channels if apart else 1, -1, height, width)
    mean, deviation = np.empty((2, *groups.shape[:2], 1, 1, 1))
    for place in np.ndindex(groups.shape[:2]):
        mean[place], deviation[place] = robust_statistics(groups[place][:, :: height // 128 or 1])
    return (
        ((groups - mean) / deviation).reshape(x.shape),
        lambda delta: (delta.reshape(groups.shape) / deviation).reshape(x.shape),
    )


def robust_statistics(lines):
    """The mean without the outer 0.2% at each end, and a quarter of what is then the range."""
    ranked, outliers = np.sort(lines, axis=None), lines.size // 500
    low, high = ranked[outliers], ranked[-1 - outliers]
    clipped = lines.clip(low, high)
    # The range of an empty image is its noise, which must not be stretched into structure.
    noise = abs(np.diff(clipped)).sum() / lines.size
    extent = max(high - low, 16 * noise) or abs(lines - low).max()
    return clipped.mean(), extent / 4 or 1


def fixed_norm(x, mean, variance, eps):
    """By statistics that are given, such as batch norm's running ones."""
    deviation = per_channel(np.sqrt(variance + eps))
    return (x - per_channel(mean)) / deviation, lambda delta: delta / deviation
