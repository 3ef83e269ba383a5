"""Holding a graph, as onnxruntime runs it, to the model's own answers."""

from dataclasses import dataclass, replace

import numpy as np

from hybridnet_cli.data.dataset import Dataset
from hybridnet_cli.data.originals import Originals
from hybridnet_cli.data.resampling import resampled
from hybridnet_cli.data.sources.stacks import StackSource
from hybridnet_cli.errors import HybridNetError
from hybridnet_cli.features.extractor import Extractor
from hybridnet_cli.learn.input_checks import PEAK
from hybridnet_cli.learn.model import Model
from hybridnet_cli.runtime.arrays import Array
from hybridnet_cli.runtime.notes import note
from hybridnet_cli.runtime.progress import progress
from hybridnet_cli.runtime.threads import collect, thread_count
from hybridnet_cli.settings.sources import SourceSettings

DRAWN_IMAGES, DRAWN_WHOLE_IMAGES = 20, 4
REFUSED = "hybridnet refuses: "  # starts the name of each node that fails on purpose
FATAL_ONLY = 4  # onnxruntime would log each refusal.
LEAST_SAME_LABELS = 0.99
# Probabilities are compared by their ratio, so that unlikely classes count too. Rounding may swap
# a nearest neighbour, so a few images may differ more.
CLOSE_SHARE, MOST_GAP, LEAST_PROBABILITY = 0.9, 0.1, 1e-6


@dataclass(frozen=True)
class Agreement:
    images: int
    gap: float  # in the logarithms of the probabilities; CLOSE_SHARE of the images are within it
    same_labels: int | None  # None for synthetic images, which are of no class

    @property
    def is_enough(self) -> bool:
        allowed = max(1, (1 - LEAST_SAME_LABELS) * self.images)
        labels_agree = self.same_labels is None or self.images - self.same_labels <= allowed
        return labels_agree and self.gap <= MOST_GAP

    def __str__(self) -> str:
        close = f"nine in ten have every probability within {np.expm1(self.gap):.3%} of the model's"
        if self.same_labels is None:
            return f"of {self.images} synthetic images, {close}"
        return f"{self.same_labels:,} of {self.images:,} images get the model's label, and {close}"


def agreement(graph: bytes, model: Model, images: Dataset | None, seed: int) -> Agreement:
    """On these images, or else on synthetic ones."""
    extractor = model.extractor
    peak = (
        model.input_checks.examples[:, PEAK].max()
        if model.input_checks
        else extractor.preprocessing.peak
    )
    tested = _synthetic_images(extractor, peak, seed) if images is None else images
    answers = _answers(graph, extractor, tested)
    tested = tested[np.array(list(answers))]

    def scores_of(rows: Array) -> Array:
        return model.scores(extractor.transform(tested[rows]))

    scores = collect(scores_of, len(tested), extractor.task_size(len(tested)), "classifying")
    outputs = model.decision.exported_outputs(scores, model.head.gives_shares)
    wanted = np.stack(list(outputs.values()))
    given = np.stack(list(answers.values()), axis=1)
    gaps = abs(np.log(given.clip(LEAST_PROBABILITY) / wanted.clip(LEAST_PROBABILITY)))
    same = int(np.count_nonzero(given[0].argmax(axis=1) == scores.argmax(axis=1)))
    gap = float(np.quantile(gaps.max(axis=(0, 2)), CLOSE_SHARE, method="lower"))
    return Agreement(len(tested), gap, None if images is None else same)


def _synthetic_images(extractor: Extractor, peak: float, seed: int) -> Dataset:
    """Blots of several sizes. For windows they span two blocks at least."""
    working, random = extractor.preprocessing, np.random.default_rng(seed)
    size, count = working.size, DRAWN_IMAGES
    for family in (f for f in extractor.blend.families if f.reads_originals):
        shrink = family.branch.settings.shrink
        width = max(size[1], 811 * shrink, int(family.min_side) + 1)
        size, count = (101 * shrink, width), DRAWN_WHOLE_IMAGES
    pixels = sum(
        resampled(random.random((count, working.channels, side, side), np.float32) ** 2, size)
        * random.random((count, 1, 1, 1), np.float32)
        for side in (2, 5, 13, 32, 80)
    )
    stack = np.moveaxis(peak * pixels / np.max(pixels, (1, 2, 3), keepdims=True), 1, 3)
    return Dataset.of(
        [StackSource("synthetic images", stack, None, SourceSettings(channels="last"))]
    )


def _answers(graph: bytes, extractor: Extractor, images: Dataset) -> dict[int, Array]:
    """Outputs × classes, by the place of each image that the graph does not refuse."""
    import onnxruntime

    options, working, answers = onnxruntime.SessionOptions(), extractor.preprocessing, {}
    options.intra_op_num_threads, options.log_severity_level = thread_count(), FATAL_ONLY
    session = onnxruntime.InferenceSession(graph, options, providers=["CPUExecutionProvider"])
    with progress("checking", len(images)) as advance:
        for place in range(len(images)):
            if extractor.reads_originals:
                pixels = Originals(images, working.channels).read(place)[None]
            else:
                pixels = images[place : place + 1].load(replace(working, contrast="none"))
            try:
                answers[place] = np.concatenate(session.run(None, {"images": pixels}))
            except Exception as error:  # onnxruntime's errors have no public class.
                if REFUSED not in str(error):
                    raise
                cause = str(error).partition(REFUSED)[2].partition("'")[0]
                note(f"the graph refuses some images, as {cause}", images.ids()[place])
            advance(1)
    if not answers:
        raise HybridNetError(f"{images.name}: the graph refuses them all, as {cause}")
    return answers
