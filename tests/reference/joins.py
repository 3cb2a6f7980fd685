"""The operators of several inputs. Backward gives a list, with a gradient for each."""

import numpy as np


def unbroadcast(delta, x):
    """A value that was repeated along an axis collects the gradients of all its copies."""
    repeated = tuple(axis for axis, side in enumerate(x.shape) if side == 1)
    return delta.sum(repeated, keepdims=True)


def add(*inputs):
    return sum(inputs), lambda delta: [unbroadcast(delta, x) for x in inputs]


def multiply(a, b):
    return a * b, lambda delta: [unbroadcast(delta * b, a), unbroadcast(delta * a, b)]


def concat(*inputs):
    ends = np.cumsum([x.shape[1] for x in inputs])
    return np.concatenate(inputs, axis=1), lambda delta: np.split(delta, ends[:-1], axis=1)
