"""The points on which the network is trained. Their number does not grow with the images'."""

from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass
from math import prod
from typing import NamedTuple

import numpy as np

from hybridnet_cli.data.codecs.planes import apply_orientation
from hybridnet_cli.data.objects.annotated import AnnotatedImages
from hybridnet_cli.data.objects.boxes import Boxes
from hybridnet_cli.data.objects.pixels import WholeImage
from hybridnet_cli.data.tables.names import encode_labels
from hybridnet_cli.features.dense import DenseFeatures, describe_points
from hybridnet_cli.learn.objects.proposals import Block, Geometry, peak_deviations
from hybridnet_cli.runtime.arrays import Array
from hybridnet_cli.runtime.threads import in_threads, map_batches

# Every turn and mirror image, as EXIF numbers them. The most different come first.
ORIENTATIONS = 1, 3, 6, 8, 2, 4, 5, 7
MAX_BRIGHTNESS_CHANGE = 1.25  # as a factor, up or down
# The blocks that are read have up to so many resized pixels. More take longer, and teach more.
PIXELS_WITH_OBJECTS = 4 * 10**7
PIXELS_WITHOUT_OBJECTS = 4 * 10**6
BLOCKS_FOR_FEATURES = 8

NEAR_POINTS = 15_000  # around the centres of objects
POINTS_PER_OBJECT = 2, 30  # the least and the most, in one orientation
NEAR_SPREADS = 0.7, 2  # as multiples of the peak's deviation; each is that of half of those points
RANDOM_POINTS = 45_000


class Examples(NamedTuple):
    """Points, with the outputs that the network should give there."""

    features: Array
    targets: Array
    image_indices: Array


class _View(NamedTuple):
    """A block of an image, in one orientation."""

    image_index: int
    block: Block
    boxes: Boxes  # those that reach into its window, in the image's pixels
    orientation: int


@dataclass(frozen=True)
class ExampleSampler:
    """Draws points from the annotated images."""

    annotated: AnnotatedImages
    geometry: Geometry
    channels: int
    seed: int

    def sample(self) -> tuple[DenseFeatures, Examples]:
        """Learn the dense features, and describe the points with them."""
        views = self._choose_views()
        features = self._learn_features(views)
        classes = self.annotated.classes
        points_per_object = self._points_per_object(views, classes)
        area = sum(prod(view.block.size) for view in views)
        views_by_image = defaultdict(list)
        for number, view in enumerate(views):
            views_by_image[view.image_index].append((number, view))

        def examples_of(image: WholeImage, number: int, view: _View) -> Examples:
            random = np.random.default_rng([self.seed, number])
            window = view.block.read(image, self.channels)
            window = apply_orientation(window.transpose(1, 2, 0), view.orientation)
            size = window.shape[:2]
            boxes = view.block.from_image(view.boxes).upright(view.orientation, size)
            class_indices, _ = encode_labels(boxes.labels, classes)

            near = _near_points(boxes, points_per_object[class_indices], random)
            anywhere = random.random((RANDOM_POINTS * prod(size) // area, 2)) * size[::-1]
            points = np.vstack([near, anywhere])
            points = points[((points >= 0) & (points < size[::-1])).all(axis=1)]

            gain = MAX_BRIGHTNESS_CHANGE ** random.uniform(-1, 1)
            maps = features.maps(np.float32(gain) * window.transpose(2, 0, 1))
            targets = self.geometry.targets(points, boxes, class_indices)
            indices = np.full(len(points), view.image_index)
            return Examples(describe_points(maps, points), targets, indices)

        def examples_in(indices: Array) -> list[Examples]:
            image = WholeImage.read(self.annotated.images, indices[0])
            return [examples_of(image, *numbered) for numbered in views_by_image[indices[0]]]

        results = map_batches(examples_in, np.array(sorted(views_by_image)), 1, "describing")
        parts = [part for _, image_parts in results for part in image_parts]
        return features, Examples(*map(np.concatenate, zip(*parts, strict=True)))

    def _choose_views(self) -> list[_View]:
        """Choose blocks at random. Those with objects recur in other orientations, given room."""
        views = list(self._upright_views())
        np.random.default_rng(self.seed).shuffle(views)
        # The blocks with a rare class come first, so that it is not left out.
        labels, counts = np.unique(self.annotated.all_boxes.labels, return_counts=True)
        count_of = dict(zip(labels, counts.clip(max=NEAR_POINTS // 100), strict=True))
        occupied = [view for view in views if len(view.boxes)]
        occupied.sort(key=lambda view: min(map(count_of.__getitem__, view.boxes.labels)))

        turned = [view._replace(orientation=turn) for turn in ORIENTATIONS for view in occupied]
        empty = [view for view in views if not len(view.boxes)]
        return _within(PIXELS_WITH_OBJECTS, turned) + _within(PIXELS_WITHOUT_OBJECTS, empty)

    def _upright_views(self) -> Iterator[_View]:
        pairs = zip(self.annotated.boxes, self.annotated.sizes, strict=True)
        for index, (boxes, size) in enumerate(pairs):
            for block in self.geometry.blocks(size):
                overlaps = block.from_image(boxes).within(block.size).sides.min(axis=1) > 0
                yield _View(index, block, boxes[overlaps], ORIENTATIONS[0])

    def _learn_features(self, views: list[_View]) -> DenseFeatures:
        def read(view: _View) -> Array:
            image = WholeImage.read(self.annotated.images, view.image_index)
            return view.block.read(image, self.channels)

        windows = list(in_threads(read, views[:BLOCKS_FOR_FEATURES]))
        return DenseFeatures.learn(windows, self.geometry.level_count, self.seed)

    @staticmethod
    def _points_per_object(views: list[_View], classes: list[str]) -> Array:
        """Give each class the same number of points, as far as its number of objects allows."""
        labels = np.concatenate([view.boxes.labels for view in views])
        counts = np.bincount(encode_labels(labels, classes)[0], minlength=len(classes))
        return (NEAR_POINTS // (len(classes) * counts.clip(1))).clip(*POINTS_PER_OBJECT)


def _within(pixel_count: int, views: list[_View]) -> list[_View]:
    """Return the first views, until they have this many pixels."""
    totals = np.cumsum([prod(view.block.size) for view in views])
    return views[: totals.searchsorted(pixel_count) + 1]


def _near_points(boxes: Boxes, counts: Array, random: np.random.Generator) -> Array:
    owners = np.arange(len(boxes)).repeat(counts)
    spreads = random.choice(NEAR_SPREADS, (len(owners), 1)) * peak_deviations(boxes.sides[owners])
    return random.normal(boxes.centres[owners], spreads)
