"""Each kind of figure that `plot` and the report can draw."""

from collections.abc import Callable
from dataclasses import replace
from functools import partial
from io import BytesIO
from pathlib import Path

import numpy as np
from threadpoolctl import threadpool_limits

from hybridnet_cli.data.opening import indices_within_limit
from hybridnet_cli.data.resampling import resampled
from hybridnet_cli.data.tables.names import encode_labels
from hybridnet_cli.errors import SettingsError
from hybridnet_cli.features.families.base import Family
from hybridnet_cli.features.gram import gram_matrix
from hybridnet_cli.features.pixels import Pixels
from hybridnet_cli.report import charts, galleries
from hybridnet_cli.report.charts import Figure, shorten
from hybridnet_cli.report.figure_data import FigureData
from hybridnet_cli.report.heatmaps import heatmap
from hybridnet_cli.report.objects import draw_boxes
from hybridnet_cli.runtime.arrays import Array
from hybridnet_cli.runtime.sampling import sample
from hybridnet_cli.runtime.text import quoted
from hybridnet_cli.runtime.threads import collect, thread_count
from hybridnet_cli.settings.fields import Size
from hybridnet_cli.settings.images import ImageSettings
from hybridnet_cli.settings.tasks import CLASSES, NUMBERS, TAGS
from hybridnet_cli.tasks import class_metrics
from hybridnet_cli.tasks.number_scores import is_within, true_values
from hybridnet_cli.tasks.pass_fail import fault_margins, pass_fail_metrics
from hybridnet_cli.tasks.scored import scored_part
from hybridnet_cli.tasks.tag_scores import tag_matrix, tag_metrics, tag_reliability

# How much one figure shows, so that it stays legible.
MAX_FILTERS = 64
MAX_RESPONSES = 27
MAX_MISTAKES = 24
DEFAULT_POINTS = 1000
DEFAULT_PAIRS = 24
DEFAULT_OVERLAYS = 6
# t-SNE starts from this many principal components.
TSNE_COMPONENTS = 50


def filters(data: FigureData) -> Figure:
    """Draw the filters of every layer."""
    banks = {}
    for first, *_ in data.require_extractor().blend.members_by_response:
        for view, layers in first.family.filter_banks().items():
            for number, bank in enumerate(layers, 1):
                banks[f"{first.names[view]}, layer {number}"] = bank
    if not banks:
        raise data.lacks("an extractor that has learned something")
    return galleries.mosaics(_truncated(banks, MAX_FILTERS), "Filters")


def responses(data: FigureData) -> Figure:
    """Draw the first layer's responses to the first image."""
    extractor = data.require_extractor()
    image = data.require_images()[:1]
    pixels = Pixels(image, extractor.preprocessing)
    maps: dict[str, Array] = {}
    for first, *_ in extractor.blend.members_by_response:
        branch = first.family.branch
        first_maps = first.family.first_maps(branch.prepare(pixels.source(branch)))
        maps |= {first.names[view]: images for view, images in first_maps.items()}
    if not maps:
        raise data.lacks("filters, not an encoder")
    maps = {"image": image.load(extractor.preprocessing)} | maps
    return galleries.mosaics(_truncated(maps, MAX_RESPONSES), "Responses of layer 1")


def _truncated(sets: dict[str, Array], limit: int) -> dict[str, Array]:
    """Keep the first images of each set, and say so in its title."""
    truncated = {}
    for name, images in sets.items():
        title = f"{name}: {limit} of {len(images)}" if len(images) > limit else name
        truncated[title] = images[:limit]
    return truncated


def confusion(data: FigureData) -> Figure:
    """Draw the confusion matrix."""
    predictions = data.require_predictions_of(CLASSES)
    scores = predictions.task.metrics(predictions)
    if not scores.get("confusion"):
        raise data.lacks("labelled images")
    return charts.confusion(np.array(scores["confusion"]), scores["classes"])


def tradeoff(data: FigureData) -> Figure:
    """Draw the faults found against the false alarms, for every threshold."""
    from sklearn.metrics import roc_curve

    predictions = data.require_predictions().labelled()
    scores = pass_fail_metrics(predictions) if predictions.normal else None
    if not scores or scores["auc"] is None:
        raise data.lacks("good and faulty images, and a model with a good class, from --normal")
    is_faulty = np.array(predictions.truth, object) != predictions.normal
    false_alarms, recalls, _ = roc_curve(is_faulty, fault_margins(predictions))
    return charts.tradeoff(false_alarms, recalls, scores)


def scatter(data: FigureData) -> Figure:
    """Draw the predicted numbers against the true ones."""
    scored, _ = scored_part(data.require_predictions_of(NUMBERS), needs_answer=True)
    if not scored.ids:
        raise data.lacks("labelled images")
    scored = scored.select(sample(len(scored.ids), data.limit or DEFAULT_POINTS, data.seed))
    truth = true_values(scored)
    values, lows, highs = scored.scores.T
    return charts.scatter(truth, values, is_within(truth, lows, highs))


def precision_recall(data: FigureData) -> Figure:
    """Draw, for each tag, what every threshold would find and how often that would be right."""
    from sklearn.metrics import precision_recall_curve

    scored, _ = scored_part(data.require_predictions_of(TAGS), needs_answer=True)
    has_tag = tag_matrix(scored.truth, scored.classes)
    if not has_tag.any():
        raise data.lacks("images that have some of the model's tags")
    rows = tag_metrics(scored)["per_tag"]
    curves = {}
    for index in np.argsort(-has_tag.sum(axis=0), kind="stable")[: charts.MAX_CURVES]:
        row = rows[index]
        if row["count"]:
            precisions, recalls, _ = precision_recall_curve(
                has_tag[:, index], scored.scores[:, index]
            )
            point = row["recall"] or 0, row["precision"] or 0
            curves[row["label"]] = charts.Curve(recalls, precisions, point)
    return charts.precision_recall(curves)


def mistakes(data: FigureData) -> Figure:
    """Draw the images of the most confident mistakes."""
    images = data.require_images()
    predictions = data.require_predictions()
    if not predictions.has_truth.any():
        raise data.lacks("labelled images")
    wrong = predictions.mistakes()
    if not len(wrong):
        return galleries.gallery(np.empty((0, 1, 1, 1)), [], "No mistakes")

    worst = wrong[:MAX_MISTAKES]
    preprocessing = data.preprocessing or images.preprocessing(ImageSettings(fit="pad"))
    pixels = data.predicted_images(wrong)[:MAX_MISTAKES].load(preprocessing)
    labels = predictions.labels
    titles = []
    for index in worst:
        name = shorten(Path(predictions.ids[index]).name)
        titles.append(f"{name}\n{shorten(predictions.truth[index])}\n→ {shorten(labels[index])}")
    heading = f"The {len(worst)} most confident of {len(wrong):,} mistakes"
    if data.preprocessing:
        heading += ", as the model saw them"
    return galleries.gallery(pixels, titles, heading)


def reliability(data: FigureData) -> Figure:
    """Draw the accuracy of the labels against their probability."""
    predictions = data.require_predictions()
    if predictions.probabilities is None or not predictions.answered.any():
        raise data.lacks("calibrated probabilities")
    if not predictions.has_truth.any():
        raise data.lacks("labelled images")
    if predictions.task.label_kind == TAGS:
        return charts.reliability(*tag_reliability(predictions))
    return charts.reliability(*class_metrics.reliability(predictions))


def attention(data: FigureData) -> Figure:
    """Draw the attention weights over some images."""
    model = data.model
    if not model or not model.has_attention:
        raise data.lacks("a model from train-attn")
    extractor = model.extractor
    images, titles = data.sample_images(DEFAULT_OVERLAYS)
    weights = model.attention(extractor.transform(images))
    pixels = images.load(replace(extractor.preprocessing, contrast="none"))

    coverage = {}
    for member in extractor.blend.members:
        for view in member.names.values():
            has_cells = weights[view].shape[1] > 1
            coverage[view] = _coverage(member.family if has_cells else None, pixels.shape[2:])
    return galleries.overlays(pixels, titles, weights, coverage)


def _coverage(family: Family | None, size: Size) -> Array:
    """Return cells × H × W: where a family's cells lie, or else one cell that covers everything."""
    shares = family.coverage() if family else None
    if shares is None:
        return np.ones((1, *size))
    shares = resampled(shares[:, None], size)[:, 0]
    return shares / shares.sum(axis=(1, 2), keepdims=True).clip(1e-20)


def tsne(data: FigureData) -> Figure:
    """Draw a map in which images with similar features lie close together."""
    from sklearn.decomposition import KernelPCA
    from sklearn.manifold import TSNE

    table = data.require_features()
    labels = table.samples.labels
    indices = indices_within_limit(labels, data.limit or DEFAULT_POINTS, data.seed)
    features = collect(table.features.read, indices, table.batch, "reading features")
    if data.model and hasattr(data.model.head, "last_layer_inputs"):
        inputs = data.model.unaugmented_inputs(features)
        hidden = data.model.head.last_layer_inputs(inputs).astype(float)
        gram = hidden @ hidden.T
        heading = "t-SNE of the head's last hidden layer"
    else:
        gram = gram_matrix(features, table.features.layout)
        heading = "t-SNE of the features"
    count = len(indices)
    if count < 4 or np.ptp(gram) < 1e-5 * gram.max():
        raise data.lacks("at least four images that differ")

    pca = KernelPCA(min(TSNE_COMPONENTS, count), kernel="precomputed", eigen_solver="dense")
    embedding = TSNE(perplexity=min(30, (count - 1) / 3), random_state=data.seed)
    with threadpool_limits({"blas": 1, "openmp": thread_count()}):
        points = embedding.fit_transform(pca.fit_transform(gram))
    labels = labels[indices]
    if data.model and data.model.task.label_kind == NUMBERS:
        values = data.model.task.respell_labels(labels)
        return charts.embedding_of_values(
            points, np.where(values == "", "nan", values).astype(float), heading
        )
    class_indices, classes = encode_labels(labels)
    return charts.embedding(points, class_indices, classes, heading)


def curves(data: FigureData) -> Figure:
    """Draw the training loss of an encoder or a neural head."""
    parts = {"encoder": data.require_extractor().blend.families[0].metadata}
    if data.model:
        parts["head"] = data.model.head_parameters.settings
    losses = {part: values["losses"] for part, values in parts.items() if values.get("losses")}
    if not losses:
        raise data.lacks("something trained in epochs: an encoder, or an attention or MLP head")
    return charts.curves(losses)


def mapping(data: FigureData) -> Figure:
    """Draw an encoder's inputs beside its outputs."""
    extractor = data.require_extractor()
    images, titles = data.sample_images(DEFAULT_PAIRS)
    outputs = extractor.blend.families[0].reconstruct(extractor.transform(images))
    if outputs is None:
        raise data.lacks("an encoder from train-encoder, not filters")
    inputs = images.load(extractor.preprocessing)
    return galleries.pairs(inputs, outputs, titles, "Input and output")


def roc(data: FigureData) -> Figure:
    """Draw the ROC curve of verification."""
    from hybridnet_cli.learn.verification import verification_scores

    table = data.require_features()
    trained = (data.model or data.require_extractor()).trained_classes
    return charts.roc(verification_scores(table, trained, data.limit, data.seed))


def boxes(data: FigureData, are_tiles: bool = False) -> Figure:
    """Draw the objects that were found, with any that were missed or are false."""
    if not data.panels:
        raise data.lacks("a model and images, with --regions unless the model finds objects")
    return draw_boxes(data.require_images(), data.panels, are_tiles)


def tiles(data: FigureData) -> Figure:
    """Draw the label of each tile."""
    if not data.panels:
        raise data.lacks("a model and images, and the side of a tile as --tiles")
    return boxes(data, are_tiles=True)


FIGURES: dict[str, Callable[[FigureData], Figure]] = {
    "boxes": boxes,
    "tiles": tiles,
    "tradeoff": tradeoff,
    "scatter": scatter,
    "precision-recall": precision_recall,
    "confusion": confusion,
    "mistakes": mistakes,
    "reliability": reliability,
    "attention": attention,
    "heatmap": heatmap,
    "tsne": tsne,
    "curves": curves,
    "filters": filters,
    "responses": responses,
    "mapping": mapping,
    "roc": roc,
}
FROM_PREDICTIONS = "tradeoff", "scatter", "precision-recall", "confusion", "mistakes", "reliability"


def draw(kind: str, data: FigureData) -> Figure:
    """Draw a kind of figure. A notebook can show it, though pyplot knows nothing of it."""
    if kind not in FIGURES:
        raise SettingsError(
            f"the kind of plot must be one of {', '.join(FIGURES)}, not {quoted(kind)}"
        )
    figure = FIGURES[kind](data)
    vars(figure)["_repr_png_"] = partial(encoded, figure, "png")
    return figure


def encoded(figure: Figure, file_format: str) -> bytes:
    """Return a figure as the content of a PNG, SVG or PDF file."""
    content = BytesIO()
    figure.savefig(content, format=file_format)
    return content.getvalue()
