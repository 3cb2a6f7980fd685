"""Compares an imported model with the PyTorch module that it came from."""

import copy

import numpy as np
import torch
from torch.nn import functional

from cnnrs import CNN, optim


def logits(module, x):
    y = module(x)
    return y["out"] if isinstance(y, dict) else y[0] if isinstance(y, tuple) else y


def last(x):
    """A tensor as cnnrs has it: channels last, and a signal as one row."""
    array = x.detach().movedim(1, -1).float().numpy()
    return array[:, None] if array.ndim == 3 else array


def stirred(module, x):
    """The module in eval mode, with no scale left at 0 or 1, and its data's statistics."""
    with torch.no_grad():
        for parameter in module.parameters():
            if parameter.unique().numel() == 1:
                parameter.add_(torch.rand_like(parameter) / 2 + 0.1)
        norms = [part for part in module.modules() if hasattr(part, "num_batches_tracked")]
        momenta = [norm.momentum for norm in norms]
        for norm in norms:
            norm.momentum = 1.0
        module.train()(x)
        for norm, momentum in zip(norms, momenta, strict=True):
            norm.momentum = momentum
            if norm.running_var is not None:
                norm.running_var.mul_(1 + torch.rand_like(norm.running_var)).add_(0.01)
    return module.eval()


def without_dropout(module):
    """The module with every rate at zero, since no two libraries draw the same masks."""
    for part in module.modules():
        for rate in ("p", "drop_prob", "drop_rate"):
            if isinstance(getattr(part, rate, None), float):
                setattr(part, rate, 0.0)
    return module


def output_error(cnn, module, x):
    """The largest difference from the module's logits, as a share of their range."""
    with torch.no_grad():
        expected = last(logits(module, x))
    actual = cnn.forward(last(x))
    assert actual.shape == expected.shape
    return abs(actual - expected).max() / np.ptp(expected)


def step_errors(module, x, rate=0.1):
    """How far one SGD step, copied back, is from PyTorch's own in float64.

    Returns that error for cnnrs and for PyTorch in float32: the worst of any array's, as a share
    of how far the step moved that array.
    """
    sgd = optim.SGD(rate, momentum=0)
    cnn = CNN.from_torch(module, x, output="softmax", optimizer=sgd)
    with torch.no_grad():
        y = logits(copy.deepcopy(module).eval(), x)
    labels = torch.randint(y.shape[1], y[:, 0].shape)
    cnn.step(last(x), labels.numpy())
    cnn.to_torch(ours := copy.deepcopy(module))
    states = [ours.state_dict()]
    for dtype in (torch.float32, torch.float64):
        theirs = copy.deepcopy(module).to(dtype)
        theirs = theirs if module.training else theirs.train()
        functional.cross_entropy(logits(theirs, x.to(dtype)), labels).backward()
        torch.optim.SGD(theirs.parameters(), rate).step()
        states.append(theirs.state_dict())
    *rounded, exact = states
    moves = {
        key: (exact[key] - before).norm()
        for key, before in module.state_dict().items()
        if before.is_floating_point() and "aux" not in key.lower()
    }
    # A bias before a batch norm has no gradient but for rounding.
    floor = 1e-3 * max(moves.values())
    return [
        max(float((state[key] - exact[key]).norm() / (move + floor)) for key, move in moves.items())
        for state in rounded
    ]
