"""This module runs a graph in onnxruntime, and compares its answers with the model's own."""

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
from hybridnet_cli.settings.fields import Size
from hybridnet_cli.settings.sources import SourceSettings

REFUSED = "hybridnet refuses: "  # This starts the name of each node that fails on purpose.
LOG_FATAL_ONLY = 4  # At a lower level, onnxruntime would log each refusal.

# So many synthetic images are checked. Those for a model that reads windows are large, and slow.
SYNTHETIC_IMAGES = 20
LARGE_SYNTHETIC_IMAGES = 4
# A synthetic image is a sum of random grids with these sides, each enlarged to the image's size.
GRID_SIDES = 2, 5, 13, 32, 80
# For a model that reads windows, a synthetic image has at least this size once its branch has
# shrunk it, so that it spans two blocks.
LARGE_HEIGHT = 101
LARGE_WIDTH = 811

# The graph must give the model's label to this share of the images. One image may always differ.
MIN_SAME_LABELS = 0.99
# Probabilities are compared by their ratio, so that unlikely classes count too, down to this one.
MIN_PROBABILITY = 1e-6
# The logarithm of that ratio must be within MAX_GAP for CLOSE_SHARE of the images. Rounding may
# swap a nearest neighbour, so a few images may differ more.
MAX_GAP = 0.1
CLOSE_SHARE = 0.9


@dataclass(frozen=True)
class Agreement:
    """A measure of how closely a graph's answers follow the model's."""

    image_count: int
    gap: float  # in the logarithms of the probabilities; CLOSE_SHARE of the images are within it
    same_labels: int | None  # None for synthetic images, which are of no class

    @property
    def is_enough(self) -> bool:
        """Whether the graph can stand in for the model."""
        if self.same_labels is not None:
            max_different = max(1, (1 - MIN_SAME_LABELS) * self.image_count)
            if self.image_count - self.same_labels > max_different:
                return False
        return self.gap <= MAX_GAP

    def __str__(self) -> str:
        close = f"nine in ten have every probability within {np.expm1(self.gap):.3%} of the model's"
        if self.same_labels is None:
            return f"of {self.image_count} synthetic images, {close}"
        same = f"{self.same_labels:,} of {self.image_count:,} images get the model's label"
        return f"{same}, and {close}"


def measure_agreement(graph: bytes, model: Model, images: Dataset | None, seed: int) -> Agreement:
    """Compare a serialised graph with its model, on these images or else on synthetic ones."""
    extractor = model.extractor
    tested = _synthetic_images(model, seed) if images is None else images
    answers = _run_graph(graph, extractor, tested)
    tested = tested[np.array(list(answers))]

    def scores_of(indices: Array) -> Array:
        return model.scores(extractor.transform(tested[indices]))

    scores = collect(scores_of, len(tested), extractor.task_size(len(tested)), "classifying")
    outputs = model.decision.exported_outputs(scores, model.head.sums_to_one)

    # Both are outputs × images × classes.
    of_model = np.stack(list(outputs.values()))
    of_graph = np.stack(list(answers.values()), axis=1)
    ratios = of_graph.clip(MIN_PROBABILITY) / of_model.clip(MIN_PROBABILITY)
    gap_by_image = abs(np.log(ratios)).max(axis=(0, 2))
    gap = float(np.quantile(gap_by_image, CLOSE_SHARE, method="lower"))

    same_labels = None
    if images is not None:
        same_labels = int(np.count_nonzero(of_graph[0].argmax(axis=1) == scores.argmax(axis=1)))
    return Agreement(len(tested), gap, same_labels)


def _synthetic_images(model: Model, seed: int) -> Dataset:
    """Draw images of blots of several sizes, which are as bright as the training images."""
    preprocessing = model.extractor.preprocessing
    count, size = _synthetic_count_and_size(model.extractor)
    random = np.random.default_rng(seed)

    def draw_blots(side: int) -> Array:
        grids = random.random((count, preprocessing.channels, side, side), np.float32) ** 2
        strengths = random.random((count, 1, 1, 1), np.float32)
        return resampled(grids, size) * strengths

    pixels = sum(draw_blots(side) for side in GRID_SIDES)
    peak = model.input_checks.examples[:, PEAK].max() if model.input_checks else preprocessing.peak
    stack = np.moveaxis(peak * pixels / np.max(pixels, (1, 2, 3), keepdims=True), 1, 3)
    source = StackSource("synthetic images", stack, None, SourceSettings(channels="last"))
    return Dataset.of([source])


def _synthetic_count_and_size(extractor: Extractor) -> tuple[int, Size]:
    count = SYNTHETIC_IMAGES
    height, width = extractor.preprocessing.size
    for family in extractor.blend.families:
        if family.reads_originals:
            shrink = family.branch.settings.shrink
            count = LARGE_SYNTHETIC_IMAGES
            height = LARGE_HEIGHT * shrink
            width = max(width, LARGE_WIDTH * shrink, int(family.min_side) + 1)
    return count, (height, width)


def _run_graph(graph: bytes, extractor: Extractor, images: Dataset) -> dict[int, Array]:
    """Return an array outputs × classes, by the index of each image that the graph accepts."""
    import onnxruntime

    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = thread_count()
    options.log_severity_level = LOG_FATAL_ONLY
    session = onnxruntime.InferenceSession(graph, options, providers=["CPUExecutionProvider"])

    answers = {}
    with progress("checking", len(images)) as advance:
        for index in range(len(images)):
            pixels = _graph_input(extractor, images, index)
            try:
                answers[index] = np.concatenate(session.run(None, {"images": pixels}))
            except Exception as error:  # onnxruntime's errors have no public class.
                if REFUSED not in str(error):
                    raise
                # The message has the name of the node that failed, in single quotes.
                cause = str(error).partition(REFUSED)[2].partition("'")[0]
                note(f"the ONNX file refuses some images, because {cause}", images.ids()[index])
            advance(1)

    if not answers:
        raise HybridNetError(f"{images.name}: the ONNX file refuses every image, because {cause}")
    return answers


def _graph_input(extractor: Extractor, images: Dataset, index: int) -> Array:
    """Read one image as the graph takes it, 1×C×H×W. The graph adjusts the contrast itself."""
    preprocessing = extractor.preprocessing
    if extractor.reads_originals:
        return Originals(images, preprocessing.channels).read(index)[None]
    return images[index : index + 1].load(replace(preprocessing, contrast="none"))
