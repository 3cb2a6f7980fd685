"""Turns rates into Markdown tables and a chart."""

import os
import re
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from importlib.metadata import version
from pathlib import Path

from arena import OURS, Arena
from cases import Case
from contenders import CORES
from networks import target

from cnnrs import _native

TITLES = {"train": "Training", "batch": "Prediction in batches", "single": "One image at a time"}
PACKAGES = {"pytorch": "torch", "torch.compile": "torch"}


@dataclass(frozen=True)
class Result:
    """Each contender's images a second at one task, and our arithmetic as a share of the peak."""

    network: str
    task: str
    batch: int
    rates: dict[str, float]
    share_of_peak: float

    @property
    def fastest_peer(self) -> str | None:
        """The contender to beat, if any ran."""
        return max(self.rates.keys() - {OURS}, key=self.rates.__getitem__, default=None)

    @property
    def ratio(self) -> float | None:
        """Our rate over the fastest peer's."""
        return self.rates[OURS] / self.rates[self.fastest_peer] if self.fastest_peer else None

    @property
    def target(self) -> float:
        """The ratio that it must reach."""
        return target(self.network, self.task)


def machine_peak() -> float:
    """All the cores' GFLOP/s, from the best of a few measurements of one."""
    return CORES * max(_native.peak_gflops() for _ in range(3))


def measure(
    arena: Arena, case: Case, task: str, peak: float, among: Sequence[str] | None = None
) -> Result:
    """Races the contenders. Operations are the direct method's, so a share can pass 100%."""
    cnn, rates = case.build(), arena.race(case, task, among)
    operations = cnn.training_operations if task == "train" else cnn.operations
    share = rates[OURS] * operations / (peak * 1e9)
    return Result(case.name, task, case.images_per_unit(task), rates, share)


def preamble(arena: Arena, peak: float) -> str:
    """The machine, who ran, and for how long."""
    models = re.findall(r"model name\s*: (.*)", Path("/proc/cpuinfo").read_text())
    peers = [f"{name} {version(PACKAGES.get(name, name))}" for name in arena.names if name != OURS]
    return (
        f"{CORES} × {models[0] if models else os.uname().machine}, {peak:.0f} GFLOP/s at "
        f"peak. Peers: {', '.join(peers) or 'none'}. Rates are images a second, the median of "
        f"{arena.repeats} alternating repeats of about {arena.seconds} s. What falls short is in "
        "bold.\n"
    )


def table(header: Sequence[str], rows: Iterable[Sequence[object]]) -> str:
    """A Markdown table."""
    lines = [header, ["---"] * len(header), *rows]
    return "".join(f"| {' | '.join(map(str, line))} |\n" for line in lines)


def times(ratio: float | None) -> str:
    """A ratio as a cell."""
    return f"{ratio:.2f}×" if ratio else ""


def rate(images: float) -> str:
    """Three significant figures."""
    return f"{float(f'{images:.3g}'):,g}" if images < 1e5 else f"{round(images, -3):,.0f}"


def marked(text: str, falls_short: bool) -> str:
    """A cell, in bold if it falls short."""
    return f"**{text}**" if falls_short else text


def rate_table(results: Sequence[Result]) -> str:
    """One task's results, a network to a row."""
    names = list(dict.fromkeys(name for result in results for name in result.rates))

    def row(r: Result) -> list[object]:
        rates = [rate(r.rates[name]) if name in r.rates else "" for name in names]
        ratio = marked(times(r.ratio), r.ratio is not None and r.ratio < r.target)
        return [r.network, r.batch, *rates, ratio, f"{r.target:g}×", f"{r.share_of_peak:.0%}"]

    header = ["Network", "Batch", *names, "Ratio", "Must reach", "Share of peak"]
    return table(header, map(row, results))


def draw_chart(results: Sequence[Result], path: Path) -> None:
    """A panel for each task, with a bar for each network's ratio to the fastest peer."""
    from matplotlib.figure import Figure

    results = [result for result in results if result.ratio]
    tasks = list(dict.fromkeys(result.task for result in results))
    height = 1.4 + 0.3 * len({result.network for result in results})
    figure = Figure(figsize=(3.2 * len(tasks), height), layout="constrained")
    panels = figure.subplots(1, len(tasks), sharex=True, sharey=True, squeeze=False)[0]
    for task, panel in zip(tasks, panels, strict=True):
        ratios = {result.network: result.ratio for result in results if result.task == task}
        bars = panel.barh(list(ratios), list(ratios.values()), color="#2f6fb3")
        panel.bar_label(bars, fmt="{:.1f}×", padding=3)
        panel.axvline(1, color="black", linewidth=0.8, linestyle="--")
        panel.set_title(TITLES[task])
        panel.margins(x=0.18)
        panel.spines[["top", "right"]].set_visible(False)
    panels[0].invert_yaxis()
    figure.supxlabel("Speed as a multiple of the fastest peer's (dashed)", fontsize="medium")
    figure.savefig(path, metadata={"Date": None})
