"""The errors that a program may want to tell apart. Each is a kind of `ValueError`."""

__all__ = ["BusyError", "DivergedError", "OutOfMemoryError"]


class DivergedError(ValueError):
    """The loss stopped being finite.

    The model keeps its last finite weights, but they are seldom of any use. Start again with a
    lower learning rate.
    """


class OutOfMemoryError(ValueError, MemoryError):
    """A network, batch or file does not fit in the memory available."""


class BusyError(ValueError):
    """The model is being trained, and the call would have to change or copy its training state.

    While one thread trains, others may predict, evaluate and save the model. They see it as the
    last whole epoch left it.
    """


def __dir__() -> list[str]:
    return __all__
