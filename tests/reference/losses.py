"""The losses, each with its gradient with respect to the network's activated output `y`.

`t` is the target. `shares` holds each sample's or pixel's share of the average, and adds up to 1.
"""

import numpy as np

from .activations import is_above, sigmoid

ONE_MAP = (2, 3)


def squared_error(y, t, shares):
    """Half the sum over a sample's outputs."""
    return (shares * (y - t) ** 2).sum() / 2, shares * (y - t)


def absolute_error(y, t, shares, choose):
    """The mean over a sample's outputs, as are the next two."""
    sign = 1.0 * is_above(y, t, choose) - is_above(t, y, choose)
    shares = shares / y[0].size
    return (shares * sign * (y - t)).sum(), shares * sign


def huber(y, t, shares):
    """Half the squared error up to an error of 1, and a straight line beyond."""
    slope, shares = np.clip(y - t, -1, 1), shares / y[0].size
    return (shares * slope * (y - t - slope / 2)).sum(), shares * slope


def binary_cross_entropy(logits, t, shares):
    """-t ln y - (1 - t) ln(1 - y) for y = sigmoid(logits), in a form that cannot overflow."""
    (y, slope), shares = sigmoid(logits), shares / logits[0].size
    return (shares * (np.logaddexp(0, logits) - t * logits)).sum(), shares * (y - t) / slope


def cross_entropy(y, t, shares):
    return -(shares * t * np.log(y)).sum(), -shares * t / y


def dice(y, one_hot, shares):
    """1 less the overlap of each class's predicted and true regions, image by image."""
    labelled = one_hot.sum(1, keepdims=True)
    both = 2 * (y * one_hot).sum(ONE_MAP, keepdims=True) + 1
    either = (y * labelled + one_hot).sum(ONE_MAP, keepdims=True) + 1
    shares = shares.sum(ONE_MAP, keepdims=True) / y.shape[1]
    slope = labelled * both / either**2 - 2 * one_hot / either
    return (shares * (1 - both / either)).sum(), shares * slope


def balanced_weights(labels, classes):
    return len(labels) / (classes * np.bincount(labels, minlength=classes))


def class_targets(labels, outputs, class_weight):
    """One-hot targets and shares for class numbers (N,) or masks (N, H, W).

    A negative label matches no class, so it has neither.
    """
    classes = max(outputs, 2)
    labels = labels[:, None] if labels.ndim == 3 else labels[:, None, None, None]
    one_hot = 1.0 * (labels == np.arange(classes)[:, None, None])
    class_weight = np.ones(classes) if class_weight is None else class_weight
    weights = np.einsum("nkyx,k->nyx", one_hot, class_weight)[:, None]
    return one_hot, weights / (weights.sum() or 1)


def named_loss(name, y, logits, labels, choose, label_smoothing=0.0, class_weight=None):
    """`labels` are class numbers, or else targets that are shaped like `y`."""
    if labels.ndim == 4:
        t, shares = labels, 1 / len(labels)
    else:
        one_hot, shares = class_targets(labels, y.shape[1], class_weight)
        t = (1 - label_smoothing) * one_hot + label_smoothing / one_hot.shape[1]
        t = t[:, -y.shape[1] :]  # a lone output stands for the second of two classes

    match name:
        case "squared_error":
            return squared_error(y, t, shares)
        case "absolute_error":
            return absolute_error(y, t, shares, choose)
        case "huber":
            return huber(y, t, shares)
        case "binary_cross_entropy":
            return binary_cross_entropy(logits, t, shares)
        case "cross_entropy":
            return cross_entropy(y, t, shares)
        case "cross_entropy+dice":
            parts = zip(cross_entropy(y, t, shares), dice(y, one_hot, shares), strict=True)
            return tuple(first + second for first, second in parts)
    raise ValueError(f"no loss is called {name}")
