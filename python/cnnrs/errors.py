"""The errors that a program may want to tell apart. All are `ValueError`s."""


class DivergedError(ValueError):
    """The loss stopped being finite. The model keeps its last finite weights."""


class OutOfMemoryError(ValueError, MemoryError):
    """A network, batch or file does not fit in the memory available."""


class BusyError(ValueError):
    """The model is being trained, and the call would have to change or copy that training."""
