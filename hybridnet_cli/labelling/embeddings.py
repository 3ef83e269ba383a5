"""An embedding is a short vector for an image, which `label`, `audit` and `suggest` work with.

The products of embeddings approximate the Gram matrices that `run` trains on.
"""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from hybridnet_cli.data.dataset import Dataset
from hybridnet_cli.features.bank import FeatureBank
from hybridnet_cli.features.extractor import ImageFeatures
from hybridnet_cli.features.plan import Plan
from hybridnet_cli.features.reduction import fold_columns, principal_axes
from hybridnet_cli.features.vectors import Features, batch_size_for
from hybridnet_cli.learn.targets import Targets
from hybridnet_cli.learn.weighing import weigh
from hybridnet_cli.runtime.arrays import Array
from hybridnet_cli.runtime.context import Context
from hybridnet_cli.runtime.sampling import sample
from hybridnet_cli.runtime.threads import collect, in_threads
from hybridnet_cli.settings.network import FeatureOptions
from hybridnet_cli.tasks.base import Task

# Before their axes are learned, features are folded to this many columns for each axis. Fewer
# columns save time, and add noise to the products.
FOLDED_COLUMNS_PER_AXIS = 20
# This many images give a rough mean of the features. It need not be exact.
MEAN_IMAGES = 16

# A full embedding has this many axes, which are learned from so many images. More keep finer
# differences, and take more time and memory.
FULL_AXES = 400
FULL_AXIS_IMAGES = 2000
# A quick embedding shrinks the images to this area, and has so many views, each with its own axes.
# More of any takes longer, and hardly changes which images are worth labelling.
QUICK_AREA = 64 * 64
QUICK_VIEWS = 11
QUICK_AXES = 64
QUICK_AXIS_IMAGES = 300
QUICK_FILTER_IMAGES = 100


class Projection:
    """The principal axes of each of several spans of the features' columns.

    Each span's components are scaled to a variance of 1 in all, over the sample.
    """

    def __init__(
        self, features: Features, sampled: Array, spans: Sequence[slice], axis_count: int, seed: int
    ) -> None:
        """Learn the axes from the images whose indices are `sampled`."""
        self._layout = features.layout
        self._spans = spans
        self._folded_width = FOLDED_COLUMNS_PER_AXIS * axis_count
        self._axis_count = axis_count

        # Folding's error grows with a vector's length, so a rough mean is taken off first.
        mean_indices = sampled[sample(len(sampled), MEAN_IMAGES, seed)]
        self._rough_mean = self._layout.normalize(features.read(mean_indices)).mean(axis=0)

        def read_folded(indices: Array) -> Array:
            return self._folded(features.read(indices))

        folded = collect(read_folded, sampled, batch_size_for(self._layout), "embedding")
        self._centre = folded.mean(axis=0)
        folded -= self._centre
        by_span = folded.transpose(1, 0, 2)
        self._axes = np.stack(list(in_threads(lambda part: self._axes_of(part, seed), by_span)))
        self.of_sample = self._project(folded)  # the embeddings of the sampled images

    def __call__(self, features: Array) -> Array:
        """Turn features N×D into float32 embeddings, N × spans × axes."""
        return self._project(self._folded(features) - self._centre)

    def _folded(self, features: Array) -> Array:
        centred = self._layout.normalize(features)
        centred -= self._rough_mean
        folded = np.zeros((len(features), len(self._spans), self._folded_width), np.float32)
        for number, span in enumerate(self._spans):
            columns = fold_columns(centred[:, span], self._folded_width)
            folded[:, number, : columns.shape[1]] = columns
        return folded

    def _axes_of(self, centred: Array, seed: int) -> Array:
        """Return one span's axes as columns. If it has too few, the other columns are zeros."""
        axes = principal_axes(centred, self._axis_count, np.random.default_rng(seed))
        variance = np.square(centred @ axes).sum() / len(centred)
        axes /= np.sqrt(variance) or 1
        return np.pad(axes, [(0, 0), (0, self._axis_count - axes.shape[1])])

    def _project(self, centred: Array) -> Array:
        by_span = centred.transpose(1, 0, 2) @ self._axes
        return by_span.transpose(1, 0, 2)


class QuickEmbedder:
    """An embedding of the most useful views, which is learned in seconds and without labels.

    Each view keeps its own components, so that labels can weigh the views later.
    """

    def __init__(self, images: Dataset, plan: Plan, context: Context) -> None:
        """Learn the filters and the axes from these images, of which a few hundred are enough."""
        filter_images = images[sample(len(images), QUICK_FILTER_IMAGES, context.seed)]
        self.extractor = plan.learn(filter_images, context)
        members = self.extractor.blend.members
        spans = [slice(member.spans[0].start, member.spans[-1].stop) for member in members]
        features = ImageFeatures(images, self.extractor)
        indices = np.arange(len(images))
        self.projection = Projection(features, indices, spans, QUICK_AXES, context.seed)

    def embed(self, images: Dataset) -> Array:
        """Return the embeddings of a batch of images, N × views × axes."""
        return self.projection(self.extractor.transform(images))


def quick_plan(images: Dataset, options: FeatureOptions) -> Plan:
    """Plan the first of `run`'s views and any pretrained ones, but none that reads whole images."""
    plan = Plan.of_candidates(images, options, QUICK_AREA)
    shrinking = [branch for branch in plan.branches if not branch.family.reads_originals]
    weightless = [branch for branch in shrinking if not branch.family.pretrained]
    pretrained = [branch for branch in shrinking if branch.family.pretrained]
    return replace(plan, branches=(*weightless[:QUICK_VIEWS], *pretrained))


def embed_quickly(images: Dataset, plan: Plan, context: Context) -> Array:
    """Return a quick embedding of each image, in which all views weigh the same."""
    sampled = sample(len(images), QUICK_AXIS_IMAGES, context.seed)
    embedder = QuickEmbedder(images[sampled], plan, context)
    return _embed_all(ImageFeatures(images, embedder.extractor), sampled, embedder.projection)


def embed_fully(images: Dataset, plan: Plan, task: Task, context: Context) -> Array:
    """Return an embedding of each image, from the plan's views as the labels weigh them."""
    bank = FeatureBank(images, plan, context)
    plan = weigh(bank, Targets.of(images, task, context.seed)).plan
    features: Features
    if len(images) > FULL_AXIS_IMAGES:
        # The bank would keep all the features, though those of a large set are read only once.
        features = ImageFeatures(bank.images, bank.extractor(plan))
    else:
        features = bank.features(plan)

    sampled = sample(len(images), FULL_AXIS_IMAGES, context.seed)
    projection = Projection(features, sampled, [slice(None)], FULL_AXES, context.seed)
    return _embed_all(features, sampled, projection)


def _embed_all(features: Features, sampled: Array, projection: Projection) -> Array:
    """Return every image's embedding as one vector. Those of the sample are known already."""
    embeddings = np.empty((len(features), *projection.of_sample.shape[1:]), np.float32)
    embeddings[sampled] = projection.of_sample
    others = np.delete(np.arange(len(features)), sampled)
    if len(others):
        embeddings[others] = collect(
            lambda indices: projection(features.read(indices)),
            others,
            batch_size_for(features.layout),
            "embedding",
        )
    return embeddings.reshape(len(embeddings), -1)


def to_unit_length(embeddings: Array) -> Array:
    """Scale each embedding to a length of 1."""
    return embeddings / np.linalg.norm(embeddings, axis=1, keepdims=True).clip(1e-12)
