"""The report: one HTML page that needs no other file."""

from __future__ import annotations

import base64
import io
import os
import warnings
from pathlib import Path
from typing import Any

import matplotlib
import numpy as np
from matplotlib.figure import Figure

from cnnrs import _native
from cnnrs._checks import file_path
from cnnrs._extras import require
from cnnrs._text import printable_lines
from cnnrs._writing import check_output
from cnnrs.cnn import CNN
from cnnrs.data import Dataset
from cnnrs.evaluation import Evaluation, ImageEvaluation, MaskEvaluation, Result, TagEvaluation
from cnnrs.plot import charts, evidence, layers, pictures, selection
from cnnrs.plot.pairs import report_parts

_MOST_MISTAKES = 500
_MOST_PAIRS = 10


def _embedded(figure: Figure) -> str:
    """Return an SVG's data address. Its text is left to the browser, which has every script."""
    content = io.BytesIO()
    with matplotlib.rc_context({"svg.fonttype": "none"}), warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Glyph|Matplotlib currently does not support")
        figure.savefig(content, format="svg")
    return f"data:image/svg+xml;base64,{base64.b64encode(content.getvalue()).decode()}"


def _mistakes(data: Dataset, result: Evaluation | TagEvaluation) -> list[tuple[Any, ...]]:
    surest = pictures.surest_mistakes(result, _MOST_MISTAKES)
    return [(selection.source(data, row), *answer) for row, *answer in surest]


def _commonest_pairs(result: Evaluation) -> list[tuple[Any, ...]]:
    taken = np.column_stack([result.actual, result.predicted])[result.wrong]
    pairs, counts = np.unique(taken, axis=0, return_counts=True)
    commonest = np.argsort(-counts, kind="stable")[:_MOST_PAIRS]
    return [(*(result.classes[side] for side in pairs[at]), counts[at]) for at in commonest]


def _as_text(value: object) -> object:
    """Spell out control codes. What a macro gives is already markup, and must stay so."""
    return value if hasattr(value, "__html__") else printable_lines(value)


def report(
    cnn: CNN,
    data: Dataset,
    path: str | os.PathLike[str],
    *,
    result: Result | None = None,
    title: str = "cnnrs report",
) -> None:
    """Write one HTML file with a model's metrics on labelled data, and every plot that applies.

    The page lists the 500 most confident mistakes. It holds copies of some samples, so share it as
    you would the data.

    Args:
        cnn: The model.
        data: The samples, with their labels, masks or target images.
        path: The file to write. An existing one is replaced atomically.
        result: What `cnn.evaluate(data)` returned, to save evaluating again.
        title: The page's heading.

    Raises:
        ValueError: If `CNN.evaluate` refuses the data, or `path` would replace an input.
        OSError: If the file cannot be written.
    """
    jinja2 = require("jinja2", "plot")
    check_output(path := file_path("path", path), "text", data, cnn._learner.sources)
    result = result or cnn.evaluate(data)
    some = data[selection.varied_rows(data, 8)]
    figures = {"samples": pictures.samples(data, 6 if data.pairs else 24, cnn=cnn)}
    tables: dict[str, Any] = {}
    if isinstance(result, MaskEvaluation | ImageEvaluation):
        own, tables = report_parts(cnn, data, result)
        figures |= own
    if history := cnn.history:
        figures["history"] = charts.history(history)
    if layers.first_convolution(cnn) is not None:
        figures |= {"filters": layers.filters(cnn), "maps": layers.feature_maps(cnn, some)}
    if isinstance(result, Evaluation | TagEvaluation):
        figures["confusion"] = charts.confusion(result)
        figures["mistakes"] = pictures.mistakes(cnn, data, result=result)
        draw = evidence.saliency if evidence.last_maps(cnn) is None else evidence.grad_cam
        figures["evidence"] = draw(cnn, some)
        tables["mistakes"] = _mistakes(data, result)
    if isinstance(result, Evaluation):
        tables["pairs"] = _commonest_pairs(result)

    loader = jinja2.FileSystemLoader(Path(__file__).parent)
    templates = jinja2.Environment(loader=loader, autoescape=True, finalize=_as_text)
    page = templates.get_template("page.html").render(
        title=title,
        scores=result.to_dict(),
        layers=repr(cnn),
        images={name: _embedded(figure) for name, figure in figures.items()},
        **tables,
    )
    _native.write_atomically(path, page.encode())
