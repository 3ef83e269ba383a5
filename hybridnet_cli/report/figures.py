"""Each kind of figure, drawn from one of our files and perhaps from images or stores."""

from collections.abc import Callable
from dataclasses import replace
from pathlib import Path

import numpy as np
from threadpoolctl import threadpool_limits

from hybridnet_cli.data.opening import limited
from hybridnet_cli.data.resampling import resampled
from hybridnet_cli.data.tables.names import encode_labels
from hybridnet_cli.features.families.base import Family
from hybridnet_cli.features.gram import gram_of_rows
from hybridnet_cli.features.pixels import Pixels
from hybridnet_cli.learn.heads.model import NO_PROBABILITIES
from hybridnet_cli.pipeline.inputs import open_input
from hybridnet_cli.pipeline.pairs import pair_scores
from hybridnet_cli.report import charts, galleries
from hybridnet_cli.report.charts import Figure, shortened
from hybridnet_cli.report.figure_data import FigureData
from hybridnet_cli.report.heatmaps import heatmap
from hybridnet_cli.runtime.arrays import Array
from hybridnet_cli.runtime.threads import collect, thread_count
from hybridnet_cli.settings.fields import Size
from hybridnet_cli.store import files
from hybridnet_cli.validation.metrics import fault_leads, pass_fail, reliability_bins, score

MOST_FILTERS, MOST_RESPONSES, MOST_MISTAKES = 64, 27, 24
USUAL_POINTS, USUAL_PAIRS, USUAL_OVERLAYS = 1000, 24, 6
EMBEDDED_AXES = 50


def filters(data: FigureData) -> Figure:
    banks = {
        f"{names[view]}, layer {number}": bank
        for (family, names, _), *_ in data.extractor.blend.sharing
        for view, layers in family.filter_banks().items()
        for number, bank in enumerate(layers, 1)
    }
    if not banks:
        raise data.lacks("an extractor that has learned something")
    return galleries.mosaics(_first(banks, MOST_FILTERS), "Filters")


def responses(data: FigureData) -> Figure:
    extractor = data.extractor
    pixels = Pixels(data.images[:1], extractor.preprocessing)
    maps: dict[str, Array] = {}
    for (family, names, _), *_ in extractor.blend.sharing:
        first_maps = family.first_maps(family.branch.prepare(pixels.source(family.branch)))
        maps |= {names[view]: images for view, images in first_maps.items()}
    if not maps:
        raise data.lacks("filters, not an encoder")
    maps = {"image": data.images[:1].load(extractor.preprocessing)} | maps
    return galleries.mosaics(_first(maps, MOST_RESPONSES), "Responses of layer 1")


def _first(sets: dict[str, Array], most: int) -> dict[str, Array]:
    return {
        name + (f": {most} of {len(images)}" if len(images) > most else ""): images[:most]
        for name, images in sets.items()
    }


def confusion(data: FigureData) -> Figure:
    scores = score(data.predictions)
    return charts.confusion(np.array(scores["confusion"]), scores["classes"])


def tradeoff(data: FigureData) -> Figure:
    from sklearn.metrics import roc_curve

    predictions = data.predictions.select(np.flatnonzero(data.predictions.truth))
    if not predictions.normal or (scores := pass_fail(predictions))["auc"] is None:
        raise data.lacks("good and faulty images, and a model with a good class, from --normal")
    faulty = np.array(predictions.truth, object) != predictions.normal
    false_alarms, recalls, _ = roc_curve(faulty, fault_leads(predictions))
    return charts.tradeoff(false_alarms, recalls, scores)


def mistakes(data: FigureData) -> Figure:
    images, predictions = data.images, data.predictions
    wrong, guesses = predictions.mistakes(), predictions.labels
    worst, shown = wrong[:MOST_MISTAKES], np.empty((0, 1, 1, 1))
    if len(worst):
        preprocessing = data.preprocessing or images.preprocessing({"fit": "pad"})
        shown = data.predicted_images(wrong)[:MOST_MISTAKES].load(preprocessing)
    titles = [
        f"{shortened(Path(predictions.ids[row]).name)}\n{shortened(predictions.truth[row])}\n"
        f"→ {shortened(guesses[row])}"
        for row in worst
    ]
    heading = f"The {len(worst)} surest of {len(wrong):,} mistakes"
    heading += ", as the model saw them" if data.preprocessing else ""
    return galleries.gallery(shown, titles, heading if titles else "No mistakes")


def reliability(data: FigureData) -> Figure:
    if data.predictions.probabilities is None or not data.predictions.answered.any():
        raise data.lacks(f"probabilities, and {NO_PROBABILITIES}")
    return charts.reliability(*reliability_bins(data.predictions))


def attention(data: FigureData) -> Figure:
    model = data.model
    if not model or not hasattr(model.head, "attention"):
        raise data.lacks("a model from train-attn")
    extractor, (images, titles) = data.extractor, data.sample_images(USUAL_OVERLAYS)
    weights = model.head.attention(model.first_copy(extractor.transform(images)))
    pixels = images.load(replace(extractor.preprocessing, contrast="none"))
    cover = {
        view: _coverage(family if weights[view].shape[1] > 1 else None, pixels.shape[2:])
        for family, names, _ in extractor.blend.members
        for view in names.values()
    }
    return galleries.overlays(pixels, titles, weights, cover)


def _coverage(family: Family | None, size: Size) -> Array:
    """cells × H × W: where a family's cells lie at this size, or else one cell for everything."""
    if (shares := family.coverage() if family else None) is None:
        return np.ones((1, *size))
    shares = resampled(shares[:, None], size)[:, 0]
    return shares / shares.sum(axis=(1, 2), keepdims=True).clip(1e-20)


def tsne(data: FigureData) -> Figure:
    from sklearn.decomposition import KernelPCA
    from sklearn.manifold import TSNE

    job, layout, model = data.job, data.extractor.layout, data.model
    with (
        files.open_with_extractor(data.file) as file,
        open_input(job, data.scored_inputs, file) as source,
    ):
        rows = limited(source.labels, job.given.get("limit", USUAL_POINTS), job.seed)
        features = collect(source.features, rows, source.batch, "reading features")
    if model and hasattr(model.head, "fused"):
        fused = model.head.fused(model.first_copy(features)).astype(float)
        gram, what = fused @ fused.T, "the head's last hidden layer"
    else:
        gram, what = gram_of_rows(features, layout), "the features"
    if len(rows) < 4 or np.ptp(gram) < 1e-5 * gram.max():
        raise data.lacks("at least four images that differ")
    axes = KernelPCA(min(EMBEDDED_AXES, len(rows)), kernel="precomputed", eigen_solver="dense")
    embed = TSNE(perplexity=min(30, (len(rows) - 1) / 3), random_state=job.seed)
    with threadpool_limits({"blas": 1, "openmp": thread_count()}):
        points = embed.fit_transform(axes.fit_transform(gram))
    return charts.embedding(points, *encode_labels(source.labels[rows]), f"t-SNE of {what}")


def curves(data: FigureData) -> Figure:
    encoder = data.extractor.blend.families[0].notes
    head = getattr(data.model and data.model.head, "notes", {})
    parts = ("encoder", encoder), ("head", head)
    if not (losses := {name: notes["losses"] for name, notes in parts if notes.get("losses")}):
        raise data.lacks("something trained in epochs: an encoder, or an attention or MLP head")
    return charts.curves(losses)


def mapping(data: FigureData) -> Figure:
    extractor = data.extractor
    images, titles = data.sample_images(USUAL_PAIRS)
    outputs = extractor.blend.families[0].reconstruct(extractor.transform(images))
    if outputs is None:
        raise data.lacks("an encoder from train-encoder, not filters")
    inputs = images.load(extractor.preprocessing)
    return galleries.pairs(inputs, outputs, titles, "Input and output")


def roc(data: FigureData) -> Figure:
    return charts.roc(pair_scores(data.job, data.scored_inputs, data.file))


FIGURES: dict[str, Callable[[FigureData], Figure]] = {
    "tradeoff": tradeoff,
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
