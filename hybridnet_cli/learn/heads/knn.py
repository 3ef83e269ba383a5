"""The k-NN head lets an image's k nearest neighbours vote, by Euclidean distance."""

from dataclasses import dataclass
from functools import cached_property
from typing import ClassVar, Self

import numpy as np

from hybridnet_cli.errors import HybridNetError, SettingsError
from hybridnet_cli.features.vectors import Copies
from hybridnet_cli.features.views import Layout
from hybridnet_cli.learn.heads.inputs import Inputs
from hybridnet_cli.learn.targets import Targets
from hybridnet_cli.runtime.arrays import MATMUL_ROWS, Array, Parameters, batch_invariant_matmul
from hybridnet_cli.runtime.context import Context
from hybridnet_cli.runtime.memory import free_memory
from hybridnet_cli.runtime.sampling import sample
from hybridnet_cli.runtime.threads import collect
from hybridnet_cli.settings.heads import KnnSettings
from hybridnet_cli.validation.held_out import HeldOutScores
from hybridnet_cli.validation.splits import Folds, class_weights

# At most this many images get held-out scores, for the calibration. Each is compared with all the
# training images, so more would take long.
MAX_HELD_OUT = 500
# The nearest neighbour's vote gains this much, and each further one's half as much as the last.
TIE_BREAK = 1e-4


@dataclass(frozen=True)
class Knn:
    """The inputs and the labels of all the training images, among which it finds neighbours."""

    name: ClassVar[str] = "knn"
    gives_probabilities: ClassVar[bool] = False
    sums_to_one: ClassVar[bool] = True

    inputs: Inputs
    examples: Array  # a matrix with the inputs of each copy of each training image
    labels: Array  # the class index of each row
    k: int
    balance: bool

    @classmethod
    def train(
        cls, features: Copies, targets: Targets, settings: KnnSettings, context: Context
    ) -> tuple[Self, HeldOutScores | None]:
        """Keep every training image, and score some of them with their groups left out."""
        labels = targets.folds.labels.repeat(features.per_image)
        count = len(labels)
        if settings.k > count:
            raise SettingsError(
                f"--k is {settings.k}, but there are only {count} images; give a lower --k"
            )

        inputs = Inputs.learn(features, np.arange(count), settings.components, context)
        model_bytes = count * inputs.layout.row_bytes
        if model_bytes > free_memory(context.memory, inputs.working_bytes) / 2:
            raise HybridNetError(
                f"a k-NN model keeps the features of all {count:,} training images, which would "
                "take more than half the memory; raise --memory, lower --components or use "
                "another head"
            )

        def read_inputs(indices: Array) -> Array:
            return inputs.transform(features.read(indices))

        rows = collect(read_inputs, count, inputs.batch_size, "loading")
        head = cls(inputs, rows, labels, settings.k, bool(settings.balance))
        return head, head._held_out_scores(features, targets.folds)

    def _held_out_scores(self, features: Copies, folds: Folds) -> HeldOutScores | None:
        """Score some of the training images by their neighbours in other groups."""
        groups = folds.group_numbers.repeat(features.per_image)  # for each row
        rows_in_other_groups = len(groups) - np.bincount(groups)[folds.group_numbers]
        candidates = np.flatnonzero(folds.testable & (rows_in_other_groups >= self.k))
        tested = candidates[sample(len(candidates), MAX_HELD_OUT, folds.seed)]
        if not len(tested):
            return None

        def score_batch(indices: Array) -> Array:
            is_same_group = groups[indices, None] == groups
            return self._vote(self.examples[indices], is_excluded=is_same_group)

        scores = collect(score_batch, features.indices_of(tested), MATMUL_ROWS, "validating")
        return HeldOutScores.of_copies(tested, scores, folds.labels[tested])

    @cached_property
    def _squared_lengths(self) -> Array:
        return np.einsum("nd,nd->n", self.examples, self.examples)

    def scores(self, features: Array) -> Array:
        """Return each class's share of the votes. Of classes that tie, the nearer gets more."""
        return self._vote(self.inputs.transform(features))

    def _vote(self, queries: Array, is_excluded: Array | None = None) -> Array:
        """Return the shares of the votes for N inputs. `is_excluded` is N × the training rows."""
        # These squared distances lack the query's own squared length, which changes no ranking.
        distances = self._squared_lengths - 2 * batch_invariant_matmul(queries, self.examples.T)
        if is_excluded is not None:
            distances[is_excluded] = np.inf

        votes = np.zeros((len(queries), self.labels.max() + 1))
        query_indices = np.arange(len(queries))
        for rank in range(self.k):
            nearest = distances.argmin(axis=1)
            votes[query_indices, self.labels[nearest]] += 1 + TIE_BREAK / 2**rank
            distances[query_indices, nearest] = np.inf

        votes *= class_weights(self.labels, self.balance)
        return (votes / votes.sum(axis=1, keepdims=True)).astype(np.float32)

    def parameters(self) -> Parameters:
        """Return its settings and arrays, as they are saved."""
        settings = {"k": self.k, "balance": self.balance}
        arrays = self.inputs.arrays() | {"rows": self.examples, "labels": self.labels}
        return Parameters(settings, arrays)

    @classmethod
    def restore(cls, stored: Parameters, layout: Layout) -> Self:
        """Rebuild the head from its `parameters`."""
        inputs = Inputs.restore(stored.arrays, layout)
        return cls(inputs, stored.arrays["rows"], stored.arrays["labels"], **stored.settings)
