"""Figures made of numbers."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
from matplotlib import colormaps
from matplotlib.axes import Axes
from matplotlib.colors import PowerNorm
from matplotlib.figure import Figure
from matplotlib.ticker import MaxNLocator, PercentFormatter

from hybridnet_cli.runtime.arrays import Array
from hybridnet_cli.validation.results import PassFailScores

MOST_WRITTEN = 20  # With more classes, counts and legends would not be legible.
MOST_TICKS = 100
MARKERS = "os^Dv<>PX*"


def shortened(name: str, longest: int = 24) -> str:
    """A user's name on one line, and without its middle if it is long."""
    name = "".join(letter if letter.isprintable() else " " for letter in name)
    half = longest // 2
    return name if len(name) <= longest else f"{name[: half - 1]}…{name[-half:]}"


def _literal(name: str) -> str:
    """For where matplotlib would read the text between two dollars as a formula."""
    return shortened(name).replace("$", r"\$")


def _chart(width: float, height: float, **labels: str) -> tuple[Figure, Axes]:
    figure = Figure(figsize=(width, height), layout="constrained")
    return figure, figure.add_subplot(**labels)


def confusion(counts: Array, classes: Sequence[str]) -> Figure:
    side = min(13, 3.6 + 0.3 * len(classes))
    figure, axes = _chart(side + 1, side, title="Confusion", xlabel="taken for", ylabel="class")
    shares = counts / np.maximum(counts.sum(axis=1, keepdims=True), 1)
    # On a root scale, a few mistakes still show.
    colours = axes.imshow(shares, cmap="Blues", norm=PowerNorm(0.5, 0, 1), interpolation="nearest")
    figure.colorbar(colours, label="share of the class", shrink=0.7)
    ticks = range(0, len(classes), -(-len(classes) // MOST_TICKS))
    names, size = [_literal(classes[k]) for k in ticks], 9 if len(classes) <= 50 else 6
    axes.set_xticks(ticks, names, rotation=90, fontsize=size)
    axes.set_yticks(ticks, names, fontsize=size)
    for y, x in np.argwhere(counts) if len(classes) <= MOST_WRITTEN else ():
        ink = "white" if shares[y, x] > 0.35 else "black"
        axes.text(x, y, counts[y, x], ha="center", va="center", fontsize=8, color=ink)
    return figure


def embedding(points: Array, labels: Array, classes: Sequence[str], heading: str) -> Figure:
    """Points N×2 by class index; −1 is no label. Many classes are named in place, if it is free."""
    many = len(classes) > MOST_WRITTEN
    figure, axes = _chart(*((10, 9) if many else (7.5, 5.5)), title=heading)
    axes.set(xticks=[], yticks=[])
    axes.scatter(points[labels < 0, 0], points[labels < 0, 1], s=12, color="gray")
    drawn, named = [], list[Array]()
    for k, name in enumerate(classes):
        members, colour = points[labels == k], colormaps["tab10"](k % 10)
        marker = MARKERS[k // 10 % 10]
        drawn.append(axes.scatter(members[:, 0], members[:, 1], s=14, color=colour, marker=marker))
        middle = members[np.square(members - np.median(members, axis=0)).sum(axis=1).argmin()]
        extent = np.ptp(points, axis=0) * (len(_literal(name)) / 130, 1 / 60)
        if many and not any((abs(middle - other) < extent).all() for other in named):
            axes.annotate(_literal(name), middle, (4, 4), textcoords="offset points", fontsize=7)
            named.append(middle)
    if classes and not many:
        figure.legend(drawn, [*map(_literal, classes)], loc="outside right center", fontsize=9)
    return figure


def curves(losses: Mapping[str, Sequence[float]]) -> Figure:
    figure = Figure(figsize=(5 * len(losses), 3.5), layout="constrained")
    for number, (name, values) in enumerate(losses.items(), 1):
        axes = figure.add_subplot(1, len(losses), number, title=f"Training the {name}")
        axes.plot(range(1, len(values) + 1), values, marker="." if len(values) < 50 else "")
        axes.set(xlabel="epoch", ylabel="training loss", ylim=0)
        axes.xaxis.set_major_locator(MaxNLocator(integer=True))
        axes.grid(alpha=0.3)
    return figure


def reliability(sureness: Array, accuracy: Array, counts: Array) -> Figure:
    """Bins of images: their labels' mean probability against their accuracy, with its error."""
    error = np.average(abs(sureness - accuracy), weights=counts)
    figure, axes = _chart(5, 4.8, xlabel="probability of the label", ylabel="share that are right")
    axes.plot([0, 1], [0, 1], color="gray", linestyle="--", label="perfect calibration")
    spread = np.sqrt(sureness * (1 - sureness) / counts)
    label = f"about {counts.mean():.0f} images each, ± chance"
    axes.errorbar(sureness, accuracy, spread, marker="o", capsize=2, label=label)
    axes.set(xlim=(0, 1.02), ylim=(0, 1.02), title=f"Reliability: calibration error {error:.1%}")
    axes.legend(loc="upper left", fontsize=8)
    axes.grid(alpha=0.3)
    return figure


def roc(scores: Mapping[str, Any]) -> Figure:
    title = f"AUC {scores['auc']:.4f}, equal error rate {scores['equal_error_rate']:.2%}"
    figure, axes = _chart(5.5, 4.5, title=title, xlabel="false accepts", ylabel="true accepts")
    axes.plot(scores["roc"]["false_accepts"], scores["roc"]["true_accepts"], clip_on=False)
    axes.set_xscale("symlog", linthresh=1e-3)
    axes.set(xlim=(0, 1), ylim=(0, 1))
    axes.grid(alpha=0.3)
    return figure


def tradeoff(false_alarms: Array, recalls: Array, scores: PassFailScores) -> Figure:
    """What each threshold would give, and the model's own point with its intervals."""
    title = f"Faults found against false alarms: AUC {scores['auc']:.3f}"
    figure, axes = _chart(5.5, 4.5, title=title, xlabel="false alarms", ylabel="faults found")
    axes.plot(false_alarms, recalls, clip_on=False, label="other thresholds")
    x, y = scores["false_alarms"], scores["recall"]
    across = abs(np.subtract(scores["false_alarms_interval"] or x, x)).reshape(2, 1)
    up = abs(np.subtract(scores["recall_interval"] or y, y)).reshape(2, 1)
    label = f"the model's: {y:.0%} found, {x:.0%} false alarms"
    axes.errorbar([x], [y], up, across, "o", capsize=3, clip_on=False, label=label)
    axes.set(xlim=(-0.02, 1), ylim=(0, 1.02))
    for axis in axes.xaxis, axes.yaxis:
        axis.set_major_formatter(PercentFormatter(1))
    axes.legend(loc="lower right", fontsize=9)
    axes.grid(alpha=0.3)
    return figure
