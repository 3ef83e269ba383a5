"""This module runs a graph in onnxruntime, and compares its answers with the model's own."""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np

from hybridnet_cli.data.dataset import Dataset
from hybridnet_cli.data.originals import Originals
from hybridnet_cli.data.resampling import resampled
from hybridnet_cli.data.sources.stacks import StackSource
from hybridnet_cli.errors import HybridNetError
from hybridnet_cli.features.extractor import Extractor
from hybridnet_cli.learn.measurements import PEAK
from hybridnet_cli.learn.model import DEFAULTS, Model
from hybridnet_cli.onnx.refusals import CAUSES, reason_in, without_refusals
from hybridnet_cli.runtime.arrays import Array
from hybridnet_cli.runtime.notes import note
from hybridnet_cli.runtime.progress import progress
from hybridnet_cli.runtime.threads import thread_count
from hybridnet_cli.settings.fields import Size
from hybridnet_cli.settings.sources import SourceSettings
from hybridnet_cli.tasks.reasons import DARK, SCALE

LOG_FATAL_ONLY = 4  # At a lower level, onnxruntime would log each refusal.

# So many synthetic images are checked. Those for a model that reads windows are large, and slow.
SYNTHETIC_IMAGES = 20
LARGE_SYNTHETIC_IMAGES = 4
# A synthetic image is a sum of random grids with these sides, each enlarged to the image's size.
GRID_SIDES = 2, 5, 13, 32, 80
# A synthetic image is this many times as high and as wide as the working size, so it is resized.
SYNTHETIC_FACTORS = 1.2, 1.5
# For a model that reads windows, a synthetic image has at least this size once its branch has
# shrunk it, so that it spans two blocks.
LARGE_HEIGHT = 101
LARGE_WIDTH = 811

# The graph must give the model's label, or its reason for none, to this share of the images. One
# image may always differ.
MIN_SAME_ANSWERS = 0.99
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
    is_synthetic: bool  # Synthetic images are of no class, so their labels are not compared.
    both_refuse: int  # the images that both refuse, for the same reason
    different: int  # the images with another label or another reason
    gap: float  # CLOSE_SHARE of the images are within it; see `_Answer.gap`
    has_classes: bool = True  # If not, no labels are compared, and the gap is `_Answer.distance`.

    @property
    def is_enough(self) -> bool:
        """Whether the graph can stand in for the model."""
        max_different = max(1, (1 - MIN_SAME_ANSWERS) * self.image_count)
        return self.different <= max_different and self.gap <= MAX_GAP

    def __str__(self) -> str:
        if not self.has_classes:
            same = f"{self.image_count - self.different:,} of {self.image_count:,} images"
            return (
                f"{same} get the same answer, and for 90% of them every "
                f"output is within {self.gap:.3%} of a probability, or of an interval's half width"
            )
        compared = "score or probability" if self.is_synthetic else "probability"
        close = f"for 90% of them no {compared} differs by more than {np.expm1(self.gap):.3%}"
        if self.is_synthetic:
            same = f"{self.image_count - self.different} of {self.image_count} made-up images"
            return f"{same} get the same answer, and {close}"
        count = self.image_count - self.both_refuse
        same = f"{count - self.different:,} of {count:,} images get the model's label"
        if self.both_refuse:
            same += f", both refuse {self.both_refuse:,} more"
        return f"{same}, and {close}"


class _Answer(NamedTuple):
    """What a graph or a model says of one image."""

    reason: str  # why it gets no label, or the empty string
    outputs: Array  # outputs × classes, as they would be if it were not refused
    scores: Array | None = None

    @property
    def label(self) -> int:
        return int(self.outputs[0].argmax())

    def distance(self, other: "_Answer", unit: float) -> float:
        """Return the largest difference in the outputs, in this unit."""
        return float(abs(self.outputs - other.outputs).max() / unit)

    def gap(self, other: "_Answer") -> float:
        """Return the largest relative difference in the outputs, and in scores if both have them.

        Outputs are compared by the logarithm of their ratio. A score counts as at least 1 in size.
        """
        ratios = self.outputs.clip(MIN_PROBABILITY) / other.outputs.clip(MIN_PROBABILITY)
        differences = abs(np.log(ratios)).ravel()
        if self.scores is not None and other.scores is not None:
            in_scores = abs(self.scores - other.scores) / abs(other.scores).clip(1)
            differences = np.append(differences, in_scores)
        return float(differences.max())


def measure_agreement(graph: bytes, model: Model, images: Dataset | None, seed: int) -> Agreement:
    """Compare a serialised graph with its model, on these images or else on synthetic ones.

    Synthetic images are mostly refused, or so anomalous that their probabilities are 0 and 1. So
    the probabilities of refused images are compared too, and so are the scores of synthetic ones.
    """
    is_synthetic = images is None
    tested = _synthetic_images(model, seed) if images is None else images
    originals = Originals(tested, model.extractor.preprocessing.channels)
    running_graph = _RunningGraph(graph)

    has_classes = model.task.is_categorical
    gaps = []
    different = 0
    both_refuse = 0
    with progress("checking", len(tested)) as advance:
        for image_id, image in zip(tested.ids(), originals, strict=True):
            of_graph = running_graph.answer(image, with_scores=is_synthetic)
            of_model = _answer_of_model(model, image, image_id)
            if has_classes:
                gaps.append(of_graph.gap(of_model))
            else:
                gaps.append(of_graph.distance(of_model, model.decision.output_unit))

            if of_graph.reason != of_model.reason:
                different += 1
            elif of_graph.reason:
                both_refuse += 1
            elif has_classes and not is_synthetic and of_graph.label != of_model.label:
                different += 1
            if of_graph.reason and not is_synthetic:
                cause = CAUSES[of_graph.reason]
                note(f"the ONNX file refuses some images, because {cause}", image_id)
            advance(1)

    if both_refuse == len(tested) and not is_synthetic:
        raise HybridNetError(f"{tested.name}: the ONNX file refuses every image, because {cause}")
    gap = float(np.quantile(gaps, CLOSE_SHARE, method="lower"))
    return Agreement(len(tested), is_synthetic, both_refuse, different, gap, has_classes)


def _answer_of_model(model: Model, image: Array, name: str) -> _Answer:
    """Classify an image C×H×W by itself, from the very pixels that the graph gets."""
    dataset = _as_dataset(name, image[None])
    preprocessing = model.extractor.preprocessing
    reason = ""
    if not model.checks_inputs(DEFAULTS):
        try:
            model.require_scale(dataset, DEFAULTS)
        except HybridNetError:
            reason = SCALE if abs(image).max() > preprocessing.peak else DARK
        dataset = replace(dataset, scale=1)  # It is then scored on any scale.

    [predictions] = model.predict_batches(dataset)
    if predictions.reasons and not reason:
        [reason] = predictions.reasons
    outputs = model.decision.exported_outputs(predictions.scores, model.head.sums_to_one)
    return _Answer(reason, np.concatenate(list(outputs.values())), predictions.scores)


class _RunningGraph:
    """A serialised graph in onnxruntime."""

    def __init__(self, graph: bytes) -> None:
        self._graph = graph
        self._session = _open_session(graph)

    @cached_property
    def _session_without_refusals(self) -> Any:
        return _open_session(without_refusals(self._graph))

    def answer(self, image: Array, with_scores: bool) -> _Answer:
        """Run the graph on one image C×H×W."""
        inputs = {"images": image[None]}
        try:
            outputs = self._session.run(None, inputs)
        except Exception as error:  # onnxruntime's errors have no public class.
            reason = reason_in(error)
            if not reason:
                raise
            *outputs, scores = self._session_without_refusals.run(None, inputs)
            return _Answer(reason, np.concatenate(outputs), scores if with_scores else None)
        scores = self._session_without_refusals.run(None, inputs)[-1] if with_scores else None
        return _Answer("", np.concatenate(outputs), scores)


def _open_session(graph: bytes) -> Any:
    import onnxruntime

    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = thread_count()
    options.log_severity_level = LOG_FATAL_ONLY
    return onnxruntime.InferenceSession(graph, options, providers=["CPUExecutionProvider"])


def _as_dataset(name: str, images: Array) -> Dataset:
    """Return images N×C×H×W as a data set."""
    return Dataset.of([StackSource(name, images, None, SourceSettings(channels="first"))])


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
    peaks = np.max(pixels, (1, 2, 3), keepdims=True)
    return _as_dataset("synthetic images", peak * pixels / peaks)


def _synthetic_count_and_size(extractor: Extractor) -> tuple[int, Size]:
    count = SYNTHETIC_IMAGES
    height, width = np.ceil(np.multiply(extractor.preprocessing.size, SYNTHETIC_FACTORS))
    for family in extractor.blend.families:
        if family.reads_originals:
            shrink = family.branch.settings.shrink
            count = LARGE_SYNTHETIC_IMAGES
            height = LARGE_HEIGHT * shrink
            width = max(width, LARGE_WIDTH * shrink, int(family.min_side) + 1)
    return count, (int(height), int(width))
