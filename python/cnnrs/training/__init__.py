"""All that surrounds the engine's epochs: options, validation, history, checkpoints, progress."""

from cnnrs.training.history import History
from cnnrs.training.options import Augment, EarlyStopping

__all__ = ["Augment", "EarlyStopping", "History"]
