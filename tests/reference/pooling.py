"""Pooling: one value for each window of each map."""

import numpy as np

from .activations import first_largest
from .windows import windows


def mean_pool(x, size, stride, padding, count_padding=True):
    """Each cell of a window gets an equal share of its gradient."""
    patches, unpatch = windows(x, size, stride, padding)
    counted, _ = windows(np.ones_like(x[:1, :1]), size, stride, padding, fill=float(count_padding))
    shares = counted / counted.sum((4, 5), keepdims=True)
    return (patches * shares).sum((4, 5)), lambda delta: unpatch(delta[..., None, None] * shares)


def max_pool(x, size, stride, padding, choose=first_largest):
    """The cell that won gets all of the window's gradient."""
    patches, unpatch = windows(x, size, stride, padding, fill=-np.inf)
    cells = patches.reshape(*patches.shape[:4], -1)
    won = np.arange(cells.shape[-1]) == choose(cells)[..., None]
    y = np.where(won, cells, 0).sum(-1)
    return y, lambda delta: unpatch((won * delta[..., None]).reshape(patches.shape))
