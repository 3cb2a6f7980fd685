"""Optimisers and learning-rate schedules, with PyTorch's formulas.

An optimiser's first argument is its learning rate, which is a number or a schedule. A schedule
spans one call of `CNN.train`. The other arguments have PyTorch's names and, except in `OneCycle`,
its defaults.

Examples:
    >>> from cnnrs import CNN, models, optim
    >>> cnn = CNN(models.lenet5(), optimizer=optim.SGD(optim.Cosine(0.02), momentum=0.9))
    >>> cnn.optimizer = optim.AdamW(0.001)
"""

from __future__ import annotations

from collections.abc import Iterable
from dataclasses import dataclass, fields
from typing import Any, ClassVar, Self

from cnnrs import _native
from cnnrs._checks import check_fields, number, to_json

__all__ = ["SGD", "Adam", "AdamW", "Cosine", "OneCycle", "Optimizer", "Schedule", "Step"]


class _Rated:
    """Takes a rate first, and says so to those who call it by another library's name."""

    def __new__(cls, *_: Any, **named: Any) -> Self:
        for name in named.keys() & {"lr", "learning_rate", "max_lr"}:
            own = fields(cls)[0].name  # type: ignore[arg-type]
            raise TypeError(f"write {cls.__name__}({own}={named[name]!r}): there is no {name}=")
        return super().__new__(cls)


class Schedule(_Rated):
    """The base class of the learning-rate schedules: `OneCycle`, `Cosine` and `Step`."""

    _kind: ClassVar[str]

    def __init__(self) -> None:
        raise TypeError("a schedule is a OneCycle, a Cosine or a Step")

    def __post_init__(self) -> None:
        check_fields(self)
        SGD(self)  # The engine checks a schedule as part of an optimiser.


@dataclass(frozen=True)
class OneCycle(Schedule):
    """A learning rate that rises in a straight line to a peak, and falls in another.

    It changes at every step, and a run of one step takes the peak. PyTorch's `OneCycleLR` differs
    by default: it rises for 30% of the steps, follows a cosine, and cycles the momentum too.

    Args:
        peak: The highest rate.
        pct_start: The share of the steps during which the rate rises, from 0 to 1.
        div_factor: The peak divided by the first rate.
        final_div_factor: The first rate divided by the last.

    Raises:
        ValueError: If `peak` is negative, `pct_start` is out of range, or a factor is not positive.
    """

    peak: float
    pct_start: float = 0.15
    div_factor: float = 25.0
    final_div_factor: float = 1e4
    _kind = "one_cycle"


@dataclass(frozen=True)
class Cosine(Schedule):
    """A learning rate that falls along half a cosine wave. It changes at every step.

    Args:
        rate: The first rate.
        eta_min: The rate that it falls towards.

    Raises:
        ValueError: If either is negative.
    """

    rate: float
    eta_min: float = 0.0
    _kind = "cosine"


@dataclass(frozen=True)
class Step(Schedule):
    """A learning rate that is multiplied by a factor every few epochs.

    Args:
        rate: The first rate.
        step_size: The number of epochs between two changes.
        gamma: The factor.

    Raises:
        ValueError: If `rate` or `gamma` is negative, or `step_size` is below 1.
    """

    rate: float
    step_size: int
    gamma: float = 0.1
    _kind = "step"


@dataclass(frozen=True)
class Optimizer(_Rated):
    """The base class of the optimisers: `SGD`, `Adam` and `AdamW`.

    An optimiser holds only settings, so models can share one. The moments belong to the model.

    Attributes:
        rate: The learning rate, as a number or a schedule.
    """

    rate: float | Schedule
    _rule: ClassVar[dict[str, Any]]

    def __post_init__(self) -> None:
        if type(self) is Optimizer:
            raise TypeError("an optimiser is an SGD, an Adam or an AdamW")
        if not isinstance(self.rate, Schedule):
            object.__setattr__(self, "rate", number("rate", self.rate))
        check_fields(self)
        _native.check_optimizer(to_json("optimizer", self.to_dict()))

    def to_dict(self) -> dict[str, Any]:
        """Return the settings, from which `from_dict` rebuilds the optimiser.

        Returns:
            Its kind and its arguments, as plain JSON values.
        """
        settings = vars(self) | self._rule
        if isinstance(self.rate, Schedule):
            settings["rate"] = vars(self.rate) | {"kind": self.rate._kind}
        return settings

    @staticmethod
    def from_dict(settings: dict[str, Any]) -> Optimizer:
        """Rebuild an optimiser from its settings.

        Args:
            settings: What `to_dict` returned.

        Returns:
            An `SGD`, an `Adam` or an `AdamW`.

        Raises:
            ValueError: If the settings are not those of an optimiser.
        """
        _native.check_optimizer(to_json("optimizer", settings))
        kind = next(kind for kind in (SGD, Adam, AdamW) if kind._rule.items() <= settings.items())
        arguments = {key: value for key, value in settings.items() if key not in kind._rule}
        if isinstance(rate := settings["rate"], dict):
            schedule = next(kind for kind in (OneCycle, Cosine, Step) if kind._kind == rate["kind"])
            arguments["rate"] = schedule(**{key: rate[key] for key in rate if key != "kind"})
        return kind(**arguments)


@dataclass(frozen=True)
class SGD(Optimizer):
    """Stochastic gradient descent, with optional momentum.

    Args:
        rate: The learning rate, as a number or a schedule.
        momentum: The share of the velocity that carries over to the next step.
        dampening: The share of each gradient that is kept out of the velocity.
        weight_decay: The multiple of the weights that is added to the gradient.
        nesterov: Whether to use Nesterov's momentum. That needs momentum and no dampening.

    Raises:
        ValueError: If the rate, momentum or decay is negative, or `nesterov` cannot apply.
    """

    momentum: float = 0.0
    dampening: float = 0.0
    weight_decay: float = 0.0
    nesterov: bool = False
    _rule: ClassVar[dict[str, Any]] = {"kind": "sgd"}


@dataclass(frozen=True)
class Adam(Optimizer):
    """The Adam optimiser (Kingma and Ba, 2015).

    Args:
        rate: The learning rate, as a number or a schedule.
        betas: The decay rates of the running means of the gradient and of its square. Each must be
            at least 0 and below 1.
        eps: A small number that is added to the denominator.
        weight_decay: The multiple of the weights that is added to the gradient.
        amsgrad: Whether to divide by the largest running mean square so far.

    Raises:
        ValueError: If a number is negative, or a beta is out of range.
    """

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
    """Adam with decoupled weight decay (Loshchilov and Hutter, 2019).

    Args:
        rate: The learning rate, as a number or a schedule.
        betas: As in `Adam`.
        eps: As in `Adam`.
        weight_decay: Each step shrinks the weights by this share times the rate.
        amsgrad: As in `Adam`.

    Raises:
        ValueError: If a number is negative, or a beta is out of range.
    """

    weight_decay: float = 0.01
    _rule: ClassVar[dict[str, Any]] = {"kind": "adam", "decoupled": True}


def __dir__() -> list[str]:
    return __all__
