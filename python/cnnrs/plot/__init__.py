"""Plots of data, training and models. They need the `plot` extra.

Each plot is a matplotlib figure, which shows itself in a notebook and has `savefig`. Signals are
drawn as lines. Images are shrunk to at most 256 pixels a side, and a signal of over 2,048 values is
drawn by its outline.

Examples:
    >>> from cnnrs import CNN, datasets, models, plot
    >>> train, test = datasets.mnist_sample()
    >>> cnn = CNN(models.lenet5(), seed=0)
    >>> plot.history(cnn.train(train[:500], 3)).savefig("history.png")
    >>> plot.filters(cnn).savefig("filters.png")
"""

from cnnrs._extras import require

require("matplotlib", "plot")

from cnnrs.plot.charts import confusion, history  # noqa: E402
from cnnrs.plot.evidence import grad_cam, saliency  # noqa: E402
from cnnrs.plot.layers import feature_maps, filters  # noqa: E402
from cnnrs.plot.page import report  # noqa: E402
from cnnrs.plot.pairs import overlays  # noqa: E402
from cnnrs.plot.pictures import mistakes, samples  # noqa: E402

__all__ = [
    "confusion",
    "feature_maps",
    "filters",
    "grad_cam",
    "history",
    "mistakes",
    "overlays",
    "report",
    "saliency",
    "samples",
]


def __dir__() -> list[str]:
    return __all__
