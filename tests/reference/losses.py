"""The losses, each with its gradient with respect to the network's activated output."""

import numpy as np


def balanced_weights(labels, classes):
    return len(labels) / (classes * np.bincount(labels, minlength=classes))


def squared_error(outputs, targets, shares):
    """Half the squared error, with each sample's share of the average given."""
    error = outputs - targets.reshape(outputs.shape)
    delta = error * shares.reshape(-1, 1, 1, 1)
    return (error * delta).sum() / 2, delta


def loss(last_layer, outputs, labels, label_smoothing=0.0, class_weight=None):
    """`labels` are class numbers, or else targets in the network's units and layout."""
    if last_layer["kind"] != "output" or last_layer["activation"] == "linear":
        return squared_error(outputs, labels, np.full(len(labels), 1 / len(labels)))

    classes = max(last_layer["outputs"], 2)
    weights = np.ones(classes) if class_weight is None else np.asarray(class_weight, float)
    total_weight = weights[labels].sum()
    targets = (1 - label_smoothing) * np.eye(classes)[labels] + label_smoothing / classes
    if last_layer["activation"] == "sigmoid":
        # A lone output stands for the second of two classes.
        targets = targets[:, -last_layer["outputs"] :]
        return squared_error(outputs, targets, weights[labels] / total_weight)

    shares = (targets * weights[labels, None] / total_weight).reshape(outputs.shape)
    return -(shares * np.log(outputs)).sum(), -shares / outputs
