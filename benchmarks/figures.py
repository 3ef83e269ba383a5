"""The benchmarks' plots."""

from collections.abc import Mapping, Sequence
from math import ceil
from pathlib import Path
from typing import Any

from matplotlib.figure import Figure
from matplotlib.ticker import NullFormatter, ScalarFormatter

MARKERS = "osD^"


def _panels(count: int, columns: int, size: tuple[float, float]) -> tuple[Figure, list[Any]]:
    rows = ceil(count / columns)
    figure = Figure(figsize=(size[0] * columns, size[1] * rows + 0.4), layout="constrained")
    return figure, [figure.add_subplot(rows, columns, n + 1) for n in range(count)]


def _finish(figure: Figure, x_label: str, path: Path) -> None:
    for axes in figure.axes:
        axes.xaxis.set_major_formatter(ScalarFormatter())
        axes.xaxis.set_minor_formatter(NullFormatter())
        axes.grid(alpha=0.3)
    figure.supxlabel(x_label, fontsize=10)
    figure.supylabel("error, %", fontsize=10)
    figure.legend(*figure.axes[0].get_legend_handles_labels(), loc="outside upper center", ncols=4)
    path.parent.mkdir(parents=True, exist_ok=True)
    figure.savefig(path, dpi=90)


def lines(
    panels: Mapping[str, tuple[Sequence[float], Mapping[str, Sequence[float]]]],
    x_label: str,
    path: Path,
) -> None:
    """Draw a panel for each title, from its x values and each method's errors at those."""
    figure, all_axes = _panels(len(panels), len(panels), (4.8, 3))
    for axes, (title, (x, errors_by_method)) in zip(all_axes, panels.items(), strict=True):
        for marker, (method, errors) in zip(MARKERS, errors_by_method.items(), strict=False):
            axes.plot(x, [100 * error for error in errors], marker=marker, label=method)
        axes.set(xscale="log", xticks=x, ylim=(0, 1.1 * axes.get_ylim()[1]), title=title)
        axes.tick_params(labelsize=8)
    _finish(figure, x_label, path)
