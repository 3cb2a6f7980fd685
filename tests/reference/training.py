"""The training loop, over the data in its given order."""

from collections import defaultdict

import numpy as np

from .network import Pass


def clipped(gradients, clip_norm):
    norm = np.sqrt(sum((gradient**2).sum() for gradient in gradients.values()))
    factor = 1 if clip_norm is None else min(1, clip_norm / (norm + 1e-6))
    return {key: factor * gradient for key, gradient in gradients.items()}


class Trainer:
    """A model in training. `fresh` says that its state was never loaded."""

    def __init__(self, layers, state, batch, optimizer, fresh=False, **pass_options):
        self.layers, self.state, self.batch, self.optimizer = layers, dict(state), batch, optimizer
        self.fresh, self.pass_options = fresh, pass_options
        self.memory, self.losses = defaultdict(dict), []

    def train(self, images, labels, epochs, masks=None, clip_norm=None, **loss_options):
        batches = [slice(row, row + self.batch) for row in range(0, len(images), self.batch)]
        for step, rows in enumerate(batches * epochs):
            kept = {name: mask[rows] for name, mask in (masks or {}).items()}
            run = Pass(self.layers, self.state, images[rows], True, kept, **self.pass_options)
            self.losses.append(run.backward(labels[rows], **loss_options).loss)

            rate = self.optimizer.rate
            if not np.isscalar(rate):
                rate = rate.at(step, epochs * len(batches), epoch=step // len(batches))
            for key, gradient in clipped(run.gradients, clip_norm).items():
                self.state[key] = run.numbers.round(
                    self.optimizer.update(self.state[key], gradient, self.memory[key], rate)
                )

            self.track(run.statistics, len(images[rows]) / min(self.batch, len(images)))
        return self

    def track(self, statistics, fullness):
        """Moves the running statistics: less for a short batch, and more in the first steps."""
        least = 3 / (len(self.losses) + 2) if self.fresh else 0
        for momentum, seen in statistics.items():
            share = fullness * max(momentum, least)
            for key, value in seen.items():
                self.state[key] = (1 - share) * self.state[key] + share * value
