"""Each kind of figure, drawn from one of our files and perhaps from images or stores."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path

import numpy as np
from threadpoolctl import threadpool_limits

from hybridnet_cli.arrays import Array
from hybridnet_cli.encoder.encoder import Encoder
from hybridnet_cli.errors import HybridNetError
from hybridnet_cli.evaluation.metrics import require_labels, score
from hybridnet_cli.evaluation.predictions import Predictions
from hybridnet_cli.extractor import Extractor
from hybridnet_cli.features import collect
from hybridnet_cli.heads.model import Model
from hybridnet_cli.images.imageset import ImageSet
from hybridnet_cli.images.opening import limited
from hybridnet_cli.network.blend import Blend
from hybridnet_cli.network.reduction import products
from hybridnet_cli.parallel import thread_count
from hybridnet_cli.plots import charts
from hybridnet_cli.plots import images as pictures
from hybridnet_cli.plots.charts import Figure
from hybridnet_cli.plots.text import shortened
from hybridnet_cli.sampling import encode_labels
from hybridnet_cli.stages.classify import predict
from hybridnet_cli.stages.job import Job
from hybridnet_cli.stages.pairs import pair_scores
from hybridnet_cli.stages.subjects import open_subjects, read_extractor, read_model
from hybridnet_cli.store import files
from hybridnet_cli.store.predictions import read_predictions

MOST_FILTERS, MOST_RESPONSES, MOST_MISTAKES = 64, 27, 24
USUAL_POINTS, USUAL_PAIRS, USUAL_OVERLAYS, MOST_IMAGES = 1000, 24, 6, 60
EMBEDDED_AXES = 50


class NothingToDraw(HybridNetError):
    """The inputs are sound, but this figure needs others."""


@dataclass
class Material:
    """What figures are drawn from. A part that is not set is read or computed when first used."""

    job: Job
    file: Path
    inputs: list[Path]  # images or stores

    def lacks(self, what: str) -> NothingToDraw:
        return NothingToDraw(f"{self.file}: this figure needs {what}")

    @cached_property
    def kind(self) -> str:
        if "predictions" in vars(self) and not files.kind_of(self.file):  # a table
            return "predictions"
        with files.open_file(self.file) as file:
            return files.read_header(file).kind

    @cached_property
    def extractor(self) -> Extractor:
        if self.kind == "predictions":
            raise self.lacks("an extractor, a store or a model, not predictions")
        with files.open_carrier(self.file) as file:
            return read_extractor(file)

    @cached_property
    def model(self) -> Model | None:
        if self.kind != "model":
            return None
        with files.open_file(self.file) as file:
            return read_model(file)

    @cached_property
    def images(self) -> ImageSet:
        if not self.inputs or files.kind_of(self.inputs[0]):
            raise self.lacks("images too; name them after the file")
        return self.job.open(self.inputs, "test")

    @cached_property
    def predictions(self) -> Predictions:
        if self.kind == "predictions":
            found = read_predictions(self.file)
        elif self.kind == "model" and self.inputs:
            found = Predictions.join(list(predict(self.job, self.inputs, self.file)))
        else:
            raise self.lacks("predictions, or a model and then images")
        require_labels(str([*self.inputs, self.file][0]), found.truth)
        return found

    @property
    def subjects(self) -> list[Path]:
        if not self.inputs and self.kind != "features":
            raise self.lacks("a store, or this file and then images or stores")
        return self.inputs or [self.file]

    def some_images(self, usual: int) -> tuple[ImageSet, list[str]]:
        """A sample, and a title for each."""
        count = min(MOST_IMAGES, self.job.given.get("limit", usual))
        some = self.images[limited(self.images.labels, count, self.job.seed)]
        some.require_scale(self.extractor.preprocessing)
        return some, [label or name for label, name in zip(some.labels, some.ids(), strict=True)]


def filters(material: Material) -> Figure:
    network, banks = material.extractor.network, dict[str, Array]()
    if isinstance(network, Blend):
        for view, layers in network.banks.items():
            banks |= {f"{view}, layer {n}": bank.weights for n, bank in enumerate(layers, 1)}
    elif network.encoder:
        banks["layer 1"] = network.encoder[0].weights.T.reshape(-1, *network.shape)
    else:
        raise material.lacks("an extractor that has learned something")
    return pictures.mosaics(_first(banks, MOST_FILTERS), "Filters")


def responses(material: Material) -> Figure:
    extractor = material.extractor
    if not isinstance(extractor.network, Blend):
        raise material.lacks("filters, not an encoder")
    image = material.images[:1].load(extractor.preprocessing)
    maps = {"image": image} | extractor.network.first_maps(image)
    return pictures.mosaics(_first(maps, MOST_RESPONSES), "Responses of layer 1")


def _first(sets: dict[str, Array], most: int) -> dict[str, Array]:
    return {
        name + (f": {most} of {len(each)}" if len(each) > most else ""): each[:most]
        for name, each in sets.items()
    }


def confusion(material: Material) -> Figure:
    scores = score(material.predictions)
    return charts.confusion(np.array(scores["confusion"]), scores["classes"])


def mistakes(material: Material) -> Figure:
    images, found = material.images, material.predictions
    wrong, guesses = found.mistakes(), found.labels
    places = {name: place for place, name in enumerate(images.ids())}
    if missing := [found.ids[row] for row in wrong if found.ids[row] not in places]:
        raise HybridNetError(f"{images.name}: it lacks {missing[0]}, which {material.file} names")
    worst, shown = wrong[:MOST_MISTAKES], np.empty((0, 1, 1, 1))
    if len(worst):
        rows = np.array([places[found.ids[row]] for row in worst])
        shown = images[rows].load(images.preprocessing({"fit": "pad"}))
    titles = [
        f"{shortened(Path(found.ids[row]).name)}\n{shortened(found.truth[row])}\n"
        f"→ {shortened(guesses[row])}"
        for row in worst
    ]
    heading = f"The {len(worst)} surest of {len(wrong):,} mistakes" if titles else "No mistakes"
    return pictures.gallery(shown, titles, heading)


def attention(material: Material) -> Figure:
    model = material.model
    if not model or not hasattr(model.head, "attention"):
        raise material.lacks("a model from train-attn")
    extractor, (images, titles) = material.extractor, material.some_images(USUAL_OVERLAYS)
    weights = model.head.attention(model.first_copy(extractor.transform(images)))
    pixels = images.load(replace(extractor.preprocessing, contrast="none"))
    size, network = pixels.shape[2:], extractor.network
    cover = {
        view: network.coverage(view, size)
        if isinstance(network, Blend) and own.shape[1] > 1
        else np.ones((1, *size))
        for view, own in weights.items()
    }
    return pictures.overlays(pixels, titles, weights, cover)


def tsne(material: Material) -> Figure:
    from sklearn.decomposition import KernelPCA
    from sklearn.manifold import TSNE

    job, layout, model = material.job, material.extractor.layout, material.model
    with (
        files.open_carrier(material.file) as file,
        open_subjects(job, material.subjects, file) as s,
    ):
        rows = limited(s.labels, job.given.get("limit", USUAL_POINTS), job.seed)
        features, labels = collect(s.features, rows, s.batch, "reading features"), s.labels[rows]
    if model and hasattr(model.head, "fused"):
        fused = model.head.fused(model.first_copy(features)).astype(float)
        gram, what = fused @ fused.T, "the head's last hidden layer"
    else:
        gram, what = products(features, layout), "the features"
    if len(rows) < 4 or np.ptp(gram) < 1e-5 * gram.max():
        raise material.lacks("at least four images that differ")
    axes = KernelPCA(min(EMBEDDED_AXES, len(rows)), kernel="precomputed", eigen_solver="dense")
    embed = TSNE(perplexity=min(30, (len(rows) - 1) / 3), random_state=job.seed)
    with threadpool_limits({"blas": 1, "openmp": thread_count()}):
        points = embed.fit_transform(axes.fit_transform(gram))
    return charts.embedding(points, *encode_labels(labels), f"t-SNE of {what}")


def curves(material: Material) -> Figure:
    notes = getattr(material.model and material.model.head, "notes", {})
    encoder = getattr(material.extractor.network, "losses", [])
    losses = {
        name: own for name, own in [("encoder", encoder), ("head", notes.get("losses"))] if own
    }
    if not losses:
        raise material.lacks("something trained in epochs: an encoder, or an attention or MLP head")
    return charts.curves(losses)


def mapping(material: Material) -> Figure:
    extractor = material.extractor
    if not isinstance(extractor.network, Encoder):
        raise material.lacks("an encoder from train-encoder, not filters")
    images, titles = material.some_images(USUAL_PAIRS)
    outputs = extractor.network.decode(extractor.transform(images))
    return pictures.pairs(images.load(extractor.preprocessing), outputs, titles, "Input and output")


def roc(material: Material) -> Figure:
    return charts.roc(pair_scores(material.job, material.subjects, material.file))


FIGURES: dict[str, Callable[[Material], Figure]] = {
    each.__name__: each
    for each in (confusion, mistakes, attention, tsne, curves, filters, responses, mapping, roc)
}
