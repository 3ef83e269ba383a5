"""These functions draw charts of numbers, such as scores and losses."""

from collections.abc import Mapping, Sequence
from math import ceil
from typing import Any, NamedTuple
from unicodedata import east_asian_width

import numpy as np
from matplotlib import colormaps
from matplotlib.axes import Axes
from matplotlib.colors import PowerNorm
from matplotlib.figure import Figure
from matplotlib.ticker import MaxNLocator, PercentFormatter

from hybridnet_cli.runtime.arrays import Array
from hybridnet_cli.tasks.class_metrics import Reliability
from hybridnet_cli.validation.results import PassFailScores

MAX_LEGIBLE_CLASSES = 20  # With more classes, counts and legends would be too small to read.
MAX_TICKS = 100  # With more classes, only some are named on an axis.
MAX_CURVES = 10  # There are no more colours.
MARKERS = "os^Dv<>PX*"  # Once the ten colours are used up, the next ten classes get another marker.


def shorten(name: str, longest: int = 24) -> str:
    """Return a user's name for something on one line, and without its middle if it is long."""
    name = "".join(letter if letter.isprintable() else " " for letter in name)
    if any(east_asian_width(letter) in "WF" for letter in name):
        longest //= 2  # These letters are twice as wide.
    if len(name) <= longest:
        return name
    half = longest // 2
    return f"{name[: half - 1]}…{name[-half:]}"


def _as_plain_text(name: str) -> str:
    """Shorten a name, and keep matplotlib from reading the text between dollars as a formula."""
    return shorten(name).replace("$", r"\$")


def _new_chart(width: float, height: float, **labels: str) -> tuple[Figure, Axes]:
    figure = Figure(figsize=(width, height), layout="constrained")
    return figure, figure.add_subplot(**labels)


def confusion(counts: Array, classes: Sequence[str]) -> Figure:
    """Draw a confusion matrix, which has a row for each true class."""
    side = min(13, 3.6 + 0.3 * len(classes))
    figure, axes = _new_chart(side + 1, side, title="Confusion", xlabel="taken for", ylabel="class")

    shares = counts / np.maximum(counts.sum(axis=1, keepdims=True), 1)
    root_scale = PowerNorm(0.5, 0, 1)  # On this scale, even a few mistakes show.
    colours = axes.imshow(shares, cmap="Blues", norm=root_scale, interpolation="nearest")
    figure.colorbar(colours, label="share of the class", shrink=0.7)

    ticks = range(0, len(classes), ceil(len(classes) / MAX_TICKS))
    names = [_as_plain_text(classes[index]) for index in ticks]
    font_size = 9 if len(classes) <= 50 else 6
    axes.set_xticks(ticks, names, rotation=90, fontsize=font_size)
    axes.set_yticks(ticks, names, fontsize=font_size)

    if len(classes) <= MAX_LEGIBLE_CLASSES:
        for y, x in np.argwhere(counts):
            ink = "white" if shares[y, x] > 0.35 else "black"
            axes.text(x, y, counts[y, x], ha="center", va="center", fontsize=8, color=ink)
    return figure


def embedding(points: Array, labels: Array, classes: Sequence[str], heading: str) -> Figure:
    """Draw points N×2, coloured by class. `labels` are class indices, or −1 for no label."""
    has_many_classes = len(classes) > MAX_LEGIBLE_CLASSES
    width, height = (10, 9) if has_many_classes else (7.5, 5.5)
    figure, axes = _new_chart(width, height, title=heading)
    axes.set(xticks=[], yticks=[])

    unlabelled = points[labels < 0]
    axes.scatter(unlabelled[:, 0], unlabelled[:, 1], s=12, color="gray")
    scatters = []
    for index in range(len(classes)):
        x, y = points[labels == index].T
        colour = colormaps["tab10"](index % 10)
        marker = MARKERS[index // 10 % len(MARKERS)]
        scatters.append(axes.scatter(x, y, s=14, color=colour, marker=marker))

    names = [_as_plain_text(name) for name in classes]
    if has_many_classes:
        _name_classes_in_place(axes, points, labels, names)
    elif classes:
        figure.legend(scatters, names, loc="outside right center", fontsize=9)
    return figure


def embedding_of_values(points: Array, values: Array, heading: str) -> Figure:
    """Draw points N×2, coloured by a number. Those whose number is NaN are gray."""
    figure, axes = _new_chart(7.5, 5.5, title=heading)
    axes.set(xticks=[], yticks=[])
    colour_map = colormaps["viridis"].with_extremes(bad="gray")
    x, y = points.T
    figure.colorbar(axes.scatter(x, y, s=14, c=values, cmap=colour_map, plotnonfinite=True))
    return figure


def _name_classes_in_place(axes: Axes, points: Array, labels: Array, names: list[str]) -> None:
    """Write each class's name at its most central point, unless it would cover another name."""
    named_points: list[Array] = []
    for index, name in enumerate(names):
        members = points[labels == index]
        squared_distances = np.square(members - np.median(members, axis=0)).sum(axis=1)
        centre = members[squared_distances.argmin()]
        # The chart is about 130 letters wide and 60 lines high.
        text_size = np.ptp(points, axis=0) * (len(name) / 130, 1 / 60)
        overlaps = any((abs(centre - other) < text_size).all() for other in named_points)
        if not overlaps:
            axes.annotate(name, centre, (4, 4), textcoords="offset points", fontsize=7)
            named_points.append(centre)


def curves(losses: Mapping[str, Sequence[float]]) -> Figure:
    """Draw the training loss of each epoch, with a panel for each named network."""
    figure = Figure(figsize=(5 * len(losses), 3.5), layout="constrained")
    for number, (name, values) in enumerate(losses.items(), 1):
        axes = figure.add_subplot(1, len(losses), number, title=f"Training the {name}")
        epochs = range(1, len(values) + 1)
        axes.plot(epochs, values, marker="." if len(values) < 50 else "")
        axes.set(xlabel="epoch", ylabel="training loss", ylim=0)
        axes.xaxis.set_major_locator(MaxNLocator(integer=True))
        axes.grid(alpha=0.3)
    return figure


def reliability(confidence: Array, accuracy: Array, counts: Array) -> Figure:
    """Draw a reliability diagram: the accuracy of each bin of images against its confidence."""
    figure, axes = _new_chart(
        5, 4.8, xlabel="probability of the label", ylabel="share that are right"
    )
    axes.plot([0, 1], [0, 1], color="gray", linestyle="--", label="perfect calibration")

    standard_errors = np.sqrt(confidence * (1 - confidence) / counts)
    label = f"about {counts.mean():.0f} images each, ± chance"
    axes.errorbar(confidence, accuracy, standard_errors, marker="o", capsize=2, label=label)

    error = Reliability(confidence, accuracy, counts).error
    axes.set(xlim=(0, 1.02), ylim=(0, 1.02), title=f"Reliability: calibration error {error:.1%}")
    axes.legend(loc="upper left", fontsize=8)
    axes.grid(alpha=0.3)
    return figure


def roc(scores: Mapping[str, Any]) -> Figure:
    """Draw the ROC curve of verification, from its scores."""
    title = f"AUC {scores['auc']:.4f}, equal error rate {scores['equal_error_rate']:.2%}"
    figure, axes = _new_chart(5.5, 4.5, title=title, xlabel="false accepts", ylabel="true accepts")
    axes.plot(scores["roc"]["false_accepts"], scores["roc"]["true_accepts"], clip_on=False)
    axes.set_xscale("symlog", linthresh=1e-3)
    axes.set(xlim=(0, 1), ylim=(0, 1))
    axes.grid(alpha=0.3)
    return figure


def tradeoff(false_alarms: Array, recalls: Array, scores: PassFailScores) -> Figure:
    """Draw what each threshold would give, and mark the model's own result with its intervals."""
    title = f"Faults found against false alarms: AUC {scores['auc']:.3f}"
    figure, axes = _new_chart(5.5, 4.5, title=title, xlabel="false alarms", ylabel="faults found")
    axes.plot(false_alarms, recalls, clip_on=False, label="other thresholds")

    x = scores["false_alarms"]
    y = scores["recall"]
    axes.errorbar(
        [x],
        [y],
        xerr=_error_bar(x, scores["false_alarms_interval"]),
        yerr=_error_bar(y, scores["recall_interval"]),
        fmt="o",
        capsize=3,
        clip_on=False,
        label=f"this model: {y:.0%} found, {x:.0%} false alarms",
    )

    axes.set(xlim=(-0.02, 1), ylim=(0, 1.02))
    for axis in axes.xaxis, axes.yaxis:
        axis.set_major_formatter(PercentFormatter(1))
    axes.legend(loc="lower right", fontsize=9)
    axes.grid(alpha=0.3)
    return figure


def scatter(truth: Array, values: Array, is_covered: Array) -> Figure:
    """Draw predicted numbers against true ones. Those whose interval misses are marked."""
    figure, axes = _new_chart(
        5.5, 5, title="Predicted against true", xlabel="true value", ylabel="predicted value"
    )
    ends = min(truth.min(), values.min()), max(truth.max(), values.max())
    axes.plot(ends, ends, color="gray", linestyle="--", label="perfect")
    axes.scatter(
        truth[is_covered], values[is_covered], s=16, alpha=0.5, label="within its interval"
    )
    axes.scatter(truth[~is_covered], values[~is_covered], s=20, marker="x", label="outside it")
    axes.legend(loc="upper left", fontsize=9)
    axes.grid(alpha=0.3)
    return figure


class Curve(NamedTuple):
    """What every threshold of one tag gives, and the recall and precision of the model's own."""

    recalls: Array
    precisions: Array
    point: tuple[float, float]


def precision_recall(curves: Mapping[str, Curve]) -> Figure:
    """Draw a precision-recall curve for each tag, with a dot at the model's threshold."""
    figure, axes = _new_chart(
        7,
        4.5,
        title="Each tag at every threshold; a dot marks the model's own",
        xlabel="share of the tag that is found (recall)",
        ylabel="share that is right (precision)",
    )
    lines = []
    for curve in curves.values():
        [line] = axes.plot(curve.recalls, curve.precisions, drawstyle="steps-post", alpha=0.7)
        axes.plot(*curve.point, "o", color=line.get_color(), clip_on=False)
        lines.append(line)
    axes.set(xlim=(0, 1.02), ylim=(0, 1.02))
    figure.legend(lines, map(_as_plain_text, curves), loc="outside right center", fontsize=9)
    axes.grid(alpha=0.3)
    return figure


def _error_bar(value: float, interval: list[float] | None) -> Array:
    """Return how far an interval reaches below and above a value, as matplotlib takes it: 2×1."""
    low, high = interval or (value, value)
    return np.abs([[low - value], [high - value]])
