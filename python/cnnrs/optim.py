"""Optimisers and learning-rate schedules, with PyTorch's formulas.

A rate is a number or a schedule, and a schedule spans one call of `CNN.train`. The other arguments
have PyTorch's names and, except in `OneCycle`, its defaults.
"""

from __future__ import annotations

from collections.abc import Iterable
from dataclasses import dataclass, fields
from typing import Any, ClassVar, Self

from cnnrs import _native
from cnnrs._checks import number, settle_fields, to_json

__all__ = ["SGD", "Adam", "AdamW", "Cosine", "OneCycle", "Optimizer", "Schedule", "Step"]


@dataclass(frozen=True)
class _Rated:
    """Takes a rate first, and says so to those who call it by another library's name."""

    def __new__(cls, *_: Any, **named: Any) -> Self:
        for name in named.keys() & {"lr", "learning_rate", "max_lr"}:
            own = fields(cls)[0].name
            raise TypeError(f"write {cls.__name__}({own}={named[name]!r}): there is no {name}=")
        return super().__new__(cls)


@dataclass(frozen=True)
class Schedule(_Rated):
    """A learning rate that changes as training goes on."""

    _kind: ClassVar[str]

    def __post_init__(self) -> None:
        if type(self) is Schedule:
            raise TypeError("a schedule is a OneCycle, a Cosine or a Step")
        settle_fields(self)
        SGD(self)  # The engine checks a schedule as part of an optimiser.


@dataclass(frozen=True)
class OneCycle(Schedule):
    """A straight line up to `peak`, a share `pct_start` of the way through, and another down.

    It starts at `peak / div_factor`, and ends at that over `final_div_factor`.
    """

    peak: float
    pct_start: float = 0.15
    div_factor: float = 25.0
    final_div_factor: float = 1e4
    _kind = "one_cycle"


@dataclass(frozen=True)
class Cosine(Schedule):
    """Half a cosine wave, step by step, from `rate` down to `eta_min`."""

    rate: float
    eta_min: float = 0.0
    _kind = "cosine"


@dataclass(frozen=True)
class Step(Schedule):
    """`rate`, multiplied by `gamma` every `step_size` epochs."""

    rate: float
    step_size: int
    gamma: float = 0.1
    _kind = "step"


@dataclass(frozen=True)
class Optimizer(_Rated):
    """How gradients move the weights. It holds settings alone: the moments belong to the model."""

    rate: float | Schedule
    _rule: ClassVar[dict[str, Any]]

    def __post_init__(self) -> None:
        if type(self) is Optimizer:
            raise TypeError("an optimiser is an SGD, an Adam or an AdamW")
        if not isinstance(self.rate, Schedule):
            object.__setattr__(self, "rate", number("rate", self.rate))
        settle_fields(self)
        _native.check_optimizer(to_json("optimizer", self.to_dict()))

    def to_dict(self) -> dict[str, Any]:
        """Return the settings as plain JSON values."""
        settings = vars(self) | self._rule
        if isinstance(self.rate, Schedule):
            settings["rate"] = vars(self.rate) | {"kind": self.rate._kind}
        return settings

    @staticmethod
    def from_dict(settings: dict[str, Any]) -> Optimizer:
        """Rebuild what `to_dict` returned."""
        _native.check_optimizer(to_json("optimizer", settings))
        kind = next(kind for kind in (SGD, Adam, AdamW) if kind._rule.items() <= settings.items())
        arguments = {key: value for key, value in settings.items() if key not in kind._rule}
        if isinstance(rate := settings["rate"], dict):
            schedule = next(kind for kind in (OneCycle, Cosine, Step) if kind._kind == rate["kind"])
            arguments["rate"] = schedule(**{key: rate[key] for key in rate if key != "kind"})
        return kind(**arguments)


@dataclass(frozen=True)
class SGD(Optimizer):
    """Stochastic gradient descent, with optional momentum."""

    momentum: float = 0.0
    dampening: float = 0.0
    weight_decay: float = 0.0
    nesterov: bool = False
    _rule: ClassVar[dict[str, Any]] = {"kind": "sgd"}


@dataclass(frozen=True)
class Adam(Optimizer):
    """Adam. Its weight decay is added to the gradient."""

    betas: tuple[float, float] = (0.9, 0.999)
    eps: float = 1e-8
    weight_decay: float = 0.0
    amsgrad: bool = False
    _rule: ClassVar[dict[str, Any]] = {"kind": "adam", "decoupled": False}

    def __post_init__(self) -> None:
        betas = tuple(self.betas) if isinstance(self.betas, Iterable) else ()
        if len(betas) != 2:
            raise ValueError(f"betas must be two numbers, not {self.betas!r}")
        object.__setattr__(self, "betas", tuple(number("betas", beta) for beta in betas))
        super().__post_init__()


@dataclass(frozen=True)
class AdamW(Adam):
    """Adam whose weight decay shrinks the weights directly."""

    weight_decay: float = 0.01
    _rule: ClassVar[dict[str, Any]] = {"kind": "adam", "decoupled": True}
