"""What the labelling app learns in the background: embeddings, guesses and how good those are."""

from collections import Counter, defaultdict
from contextlib import suppress
from dataclasses import dataclass, field, replace
from typing import NamedTuple

import numpy as np

from hybridnet_cli.data.codecs.checks import UnreadableImage
from hybridnet_cli.data.dataset import Dataset
from hybridnet_cli.data.grouping import with_duplicates_grouped, with_named_groups
from hybridnet_cli.data.groups import with_folders_as_groups
from hybridnet_cli.data.preprocessing import Preprocessing
from hybridnet_cli.data.samples import Samples
from hybridnet_cli.data.tables.app_format import is_fair_to_score
from hybridnet_cli.data.tables.columns import SPLIT_COLUMN, make_columns
from hybridnet_cli.labelling.embeddings import (
    QUICK_AXIS_IMAGES,
    QuickEmbedder,
    quick_plan,
    to_unit_length,
)
from hybridnet_cli.labelling.findings import held_out_suspects
from hybridnet_cli.labelling.folder import Listing, is_for_training
from hybridnet_cli.labelling.next_labels import next_to_label
from hybridnet_cli.labelling.quick_model import Accuracy, QuickModel, measure_accuracy
from hybridnet_cli.labelling.table import Labels
from hybridnet_cli.runtime.arrays import Array, batches
from hybridnet_cli.runtime.context import Context
from hybridnet_cli.runtime.sampling import even_sample, sample
from hybridnet_cli.runtime.threads import in_threads, thread_count
from hybridnet_cli.settings.network import FeatureOptions
from hybridnet_cli.settings.sources import GroupSettings, SourceSettings
from hybridnet_cli.settings.tasks import CLASSES

# Each thread embeds this many images at a time. With more, a new label waits longer for its turn.
EMBEDDING_BATCH = 32
# The model trains on at most this many labels. More would make new guesses wait.
MAX_TRAINING_LABELS = 1500
# So many useful images are chosen, from among so many. More take longer.
USEFUL_COUNT = 24
CANDIDATE_COUNT = 1200


class Embedded(NamedTuple):
    """The version of a file that was embedded, and its row of the embeddings."""

    stamp: str | None
    checksum: str
    row: int


@dataclass(frozen=True)
class Guesses:
    """What the model says about the images that have no label from a person."""

    by_path: dict[str, str] = field(default_factory=dict)
    by_class: dict[str, list[str]] = field(default_factory=dict)  # the most confident first
    useful: list[str] = field(default_factory=list)  # the images to label next, the best first


@dataclass(frozen=True)
class Assessment:
    """How good the model and the labels are."""

    accuracy: Accuracy | None = None
    # By path, its label when it was doubted and the likelier class. The worst come first.
    doubts: dict[str, tuple[str, str]] = field(default_factory=dict)
    missed_shares: dict[str, float] = field(default_factory=dict)  # of each class's labels


class Embeddings:
    """The embeddings of a folder's images. One thread adds to them while others read them."""

    def __init__(self, embedder: QuickEmbedder, learned_from: int) -> None:
        self.embedder = embedder
        self.learned_from = learned_from  # how many images the folder had
        self.by_path: dict[str, Embedded] = {}
        self._buffer = embedder.projection.of_sample[:0]
        self.array = self._buffer  # images × views × axes, of which each row stays as it is

    def add(self, listing: Listing, paths: list[str], embeddings: Array) -> None:
        """Keep the embeddings of these images."""
        start = len(self.array)
        stop = start + len(paths)
        if stop > len(self._buffer):
            # Memory that is never written costs nothing.
            capacity = 2 * max(stop, len(listing.paths))
            self._buffer = np.empty((capacity, *embeddings.shape[1:]), np.float32)
            self._buffer[:start] = self.array
        self._buffer[start:stop] = embeddings
        self.array = self._buffer[:stop]
        for row, path in enumerate(paths, start):
            self.by_path[path] = Embedded(listing.stamps.get(path), listing.checksum(path), row)

    def current(self, listing: Listing, path: str) -> Embedded | None:
        """Return what is known of an image, unless its file has been written since."""
        known = self.by_path.get(path)
        return known if known and known.stamp == listing.stamps.get(path) else None

    def checksums(self, listing: Listing) -> dict[str, str]:
        """Return the checksum of each image that has an embedding."""
        return {path: self.by_path[path].checksum for path in self.rows(listing)}

    def rows(self, listing: Listing) -> dict[str, int]:
        """Return the row of each image that has an embedding, in the listing's random order."""
        known = ((path, self.current(listing, path)) for path in listing.random_order)
        return {path: image.row for path, image in known if image}


class Learner:
    """The steps of learning. Each takes the images and the labels as they were at one moment."""

    def __init__(self, options: FeatureOptions, grouping: GroupSettings, context: Context) -> None:
        self._options = options
        self._grouping = grouping
        self._context = context
        self.embeddings: Embeddings | None = None

    # Embedding.

    def embed_some(self, listing: Listing, labels: Labels, unreadable: dict[str, str]) -> list[str]:
        """Embed a few more images, the labelled ones first. Return their paths: none at the end.

        An image that cannot be read is added to `unreadable`, with the reason.
        """
        embeddings = self.embeddings
        if not embeddings or self._has_outgrown(embeddings, listing):
            return self._learn_embedder(listing, unreadable)

        waiting = [
            path
            for path in listing.random_order
            if not embeddings.current(listing, path) and path not in unreadable
        ]
        waiting.sort(key=lambda path: not labels.records[path].truth)
        paths = waiting[: EMBEDDING_BATCH * thread_count()]

        def embed_part(span: slice) -> tuple[list[str], Array]:
            part = paths[span]
            embedder = embeddings.embedder
            with suppress(UnreadableImage):
                return part, embedder.embed(listing.select(part))
            part = _readable(listing, part, unreadable, embedder.extractor.preprocessing)
            return part, embedder.embed(listing.select(part)) if part else embeddings.array[:0]

        for part, array in in_threads(embed_part, batches(len(paths), EMBEDDING_BATCH)):
            embeddings.add(listing, part, array)
        return paths

    @staticmethod
    def _has_outgrown(embeddings: Embeddings, listing: Listing) -> bool:
        """Tell whether the folder now has far more images than the few that gave the axes."""
        return 2 * embeddings.learned_from <= min(len(listing.paths), QUICK_AXIS_IMAGES)

    def _learn_embedder(self, listing: Listing, unreadable: dict[str, str]) -> list[str]:
        indices = sample(len(listing.paths), QUICK_AXIS_IMAGES, self._context.seed)
        paths = _readable(listing, [listing.paths[index] for index in indices], unreadable)
        if not paths:
            return []
        plan = quick_plan(listing.select(paths).without_labels(), self._options)
        paths = _readable(listing, paths, unreadable, plan.preprocessing)

        embedder = QuickEmbedder(listing.select(paths), plan, self._context)
        embeddings = Embeddings(embedder, len(listing.paths))
        embeddings.add(listing, paths, embedder.projection.of_sample)
        self.embeddings = embeddings
        return paths

    # Guessing.

    def guess(self, listing: Listing, labels: Labels) -> Guesses:
        """Train on the labels, guess at the other images, and choose the most useful of those."""
        if not self.embeddings:
            return Guesses()
        embeddings = self.embeddings
        rows = embeddings.rows(listing)
        array = embeddings.array
        trained = self._training_paths(labels, rows)
        trained_embeddings = array[[rows[path] for path in trained]]
        unlabelled = [path for path in rows if not labels.records[path].truth]

        candidates = [path for path in unlabelled if is_offered(labels, path)][-CANDIDATE_COUNT:]
        candidate_embeddings = array[[rows[path] for path in candidates]]
        useful = _most_useful(trained_embeddings, candidate_embeddings)
        guesses = Guesses(useful=[candidates[position] for position in useful])

        samples = _samples(labels, trained)
        if len(samples.classes) < 2:
            return guesses
        model = QuickModel(trained_embeddings, samples, self._context.seed)
        scores = model.scores(array)[[rows[path] for path in unlabelled]]
        best_classes = scores.argmax(axis=1).tolist()
        runner_up, best = np.sort(scores)[:, -2:].T
        by_path = {}
        by_class = defaultdict(list)
        for position in np.argsort(runner_up - best).tolist():
            name = model.classes[best_classes[position]]
            by_path[unlabelled[position]] = name
            by_class[name].append(unlabelled[position])
        return replace(guesses, by_path=by_path, by_class=dict(by_class))

    def _training_paths(self, labels: Labels, rows: dict[str, int]) -> list[str]:
        """Return the labelled images, or else the recent ones and a sample of each class."""
        paths = _labelled_paths(labels, rows)
        names = _samples(labels, paths).labels
        sampled = even_sample(names.astype(str), MAX_TRAINING_LABELS, self._context.seed)
        recent = set(labels.recent).intersection(paths)
        return sorted(recent.union(paths[position] for position in sampled))

    # Assessing.

    def assess(self, listing: Listing, labels: Labels) -> Assessment:
        """Measure the accuracy, and find the labels that look wrong."""
        if not self.embeddings:
            return Assessment()
        embeddings = self.embeddings
        rows = embeddings.rows(listing)
        paths = _labelled_paths(labels, rows)
        if len(_samples(labels, paths).classes) < 2:
            return Assessment()
        seed = self._context.seed
        images = self._with_named_groups(listing, labels, paths)
        array = embeddings.array[[rows[path] for path in paths]]

        is_scored = _is_scored(labels, paths)
        is_recent = np.isin(paths, labels.recent)
        # The paths are in a random order, so the first of them are a fair sample.
        kept = np.argsort(~is_recent, kind="stable")[:MAX_TRAINING_LABELS]
        grouped = images[kept]
        if not self._grouping.ignores_groups:
            grouped = with_duplicates_grouped(grouped.hashed().with_thumbnails())
        accuracy = measure_accuracy(array[kept], grouped, is_scored[kept], is_recent[kept], seed)

        vectors = QuickModel(array[kept], grouped, seed).blend(array)
        suspects = sorted(held_out_suspects(images, vectors, seed), key=lambda one: -one.score)
        doubts = {
            paths[suspect.image_index]: (images.labels[suspect.image_index], suspect.likelier_class)
            for suspect in suspects
        }
        missed = Counter(images.labels[suspect.image_index] for suspect in suspects)
        missed_shares = {name: missed[name] / size for name, size in Counter(images.labels).items()}
        return Assessment(accuracy, doubts, missed_shares)

    def _with_named_groups(self, listing: Listing, labels: Labels, paths: list[str]) -> Dataset:
        """Return these images with their labels, and the groups that `run` would find by name."""
        all_labels = _samples(labels, listing.paths).labels
        images = listing.images
        as_classes = SourceSettings(task=CLASSES)
        columns = with_folders_as_groups(images.columns, images.labels, all_labels, as_classes)
        images = replace(images, labels=all_labels, columns=columns)
        images = images[np.array([listing.index_of[path] for path in paths])]

        cells_by_title = {
            title: [labels.records[path].other_cells.get(title, "") for path in paths]
            for title in labels.other_titles
            if title != SPLIT_COLUMN
        }
        images = replace(images, columns=images.columns | make_columns(cells_by_title, None))
        return with_named_groups(images, self._grouping)


def is_offered(labels: Labels, path: str) -> bool:
    """Tell whether an image still waits for a label."""
    record = labels.records[path]
    return not record.label and path not in labels.skipped and is_for_training(record)


def _readable(
    listing: Listing,
    paths: list[str],
    unreadable: dict[str, str],
    preprocessing: Preprocessing | None = None,
) -> list[str]:
    """Return those of the images that can be read, and add the others to `unreadable`."""
    errors = listing.select(paths).read_errors(preprocessing)
    unreadable.update({paths[position]: error.reason for position, error in errors.items()})
    return [path for position, path in enumerate(paths) if position not in errors]


def _labelled_paths(labels: Labels, rows: dict[str, int]) -> list[str]:
    records = labels.records
    return [path for path in rows if records[path].truth and is_for_training(records[path])]


def _samples(labels: Labels, paths: list[str]) -> Samples:
    names = [labels.records[path].truth for path in paths]
    return Samples(name="labels", labels=np.array(names, object))


def _is_scored(labels: Labels, paths: list[str]) -> Array:
    records = labels.records.values()
    random_sample = np.array([record.random_sample for record in records], object)
    has_label = np.array([bool(record.truth) for record in records])
    by_path = dict(zip(labels.records, is_fair_to_score(random_sample, has_label), strict=True))
    return np.array([by_path[path] for path in paths])


def _most_useful(labelled: Array, candidates: Array) -> list[int]:
    if not len(candidates):
        return []
    width = candidates[0].size
    labelled = to_unit_length(labelled.reshape(-1, width))
    candidates = to_unit_length(candidates.reshape(-1, width))
    return next_to_label(labelled, candidates, USEFUL_COUNT)
