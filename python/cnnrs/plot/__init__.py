"""Pictures of data, training and models. They need the `plot` extra.

Each function returns a matplotlib figure, which shows itself in a notebook and has `savefig`.
"""

from cnnrs._extras import require

require("matplotlib", "plot")

from cnnrs.plot.charts import confusion, history  # noqa: E402
from cnnrs.plot.evidence import grad_cam  # noqa: E402
from cnnrs.plot.page import report  # noqa: E402
from cnnrs.plot.pairs import overlays  # noqa: E402
from cnnrs.plot.pictures import feature_maps, filters, mistakes, saliency, samples  # noqa: E402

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
