"""Optimisers and schedules, with the names and arguments of `cnnrs.optim`."""

from dataclasses import dataclass

import numpy as np


@dataclass
class OneCycle:
    peak: float
    pct_start: float = 0.15
    div_factor: float = 25
    final_div_factor: float = 1e4

    def at(self, step, steps, epoch):
        if steps == 1:
            return self.peak
        start = self.peak / self.div_factor
        corners = [0, self.pct_start * steps - 1, steps - 1]
        rates = [start, self.peak, start / self.final_div_factor]
        leg = slice(0, 2) if step <= corners[1] else slice(1, 3)
        return np.interp(step, corners[leg], rates[leg])


@dataclass
class Cosine:
    rate: float
    eta_min: float = 0

    def at(self, step, steps, epoch):
        return self.eta_min + (self.rate - self.eta_min) * (1 + np.cos(np.pi * step / steps)) / 2


@dataclass
class Step:
    rate: float
    step_size: int
    gamma: float = 0.1

    def at(self, step, steps, epoch):
        return self.rate * self.gamma ** (epoch // self.step_size)


@dataclass
class SGD:
    rate: object
    momentum: float = 0
    dampening: float = 0
    weight_decay: float = 0
    nesterov: bool = False

    def update(self, weight, gradient, memory, rate):
        """The new weight. `memory` is this weight's own, and empty at its first step."""
        gradient = gradient + self.weight_decay * weight
        if not self.momentum:
            return weight - rate * gradient
        velocity = gradient
        if memory:
            velocity = self.momentum * memory["velocity"] + (1 - self.dampening) * gradient
        memory["velocity"] = velocity
        return weight - rate * (gradient + self.momentum * velocity if self.nesterov else velocity)


@dataclass
class Adam:
    rate: object
    betas: tuple = (0.9, 0.999)
    eps: float = 1e-8
    weight_decay: float = 0
    amsgrad: bool = False

    def update(self, weight, gradient, memory, rate):
        return weight - rate * self.direction(gradient + self.weight_decay * weight, memory)

    def direction(self, gradient, memory):
        first, second = self.betas
        memory["steps"] = memory.get("steps", 0) + 1
        memory["mean"] = first * memory.get("mean", 0) + (1 - first) * gradient
        memory["square"] = second * memory.get("square", 0) + (1 - second) * gradient**2
        memory["largest"] = np.maximum(memory.get("largest", 0), memory["square"])
        mean = memory["mean"] / (1 - first ** memory["steps"])
        square = memory["largest" if self.amsgrad else "square"] / (1 - second ** memory["steps"])
        return mean / (np.sqrt(square) + self.eps)


@dataclass
class AdamW(Adam):
    weight_decay: float = 0.01

    def update(self, weight, gradient, memory, rate):
        return weight * (1 - rate * self.weight_decay) - rate * self.direction(gradient, memory)
