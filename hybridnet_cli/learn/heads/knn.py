"""k nearest neighbours by Euclidean distance."""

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

MOST_TESTED = 500  # images, for the calibration
TIE_BREAK = 1e-4  # The nearer a neighbour, the more of this its vote gains.


@dataclass(frozen=True)
class Knn:
    name: ClassVar[str] = "knn"
    gives_probabilities: ClassVar[bool] = False
    gives_shares: ClassVar[bool] = True

    inputs: Inputs
    rows: Array
    labels: Array
    k: int
    balance: bool

    @classmethod
    def train(
        cls, features: Copies, targets: Targets, settings: KnnSettings, context: Context
    ) -> tuple[Self, HeldOutScores | None]:
        folds = targets.folds
        labels = folds.labels.repeat(features.per_image)
        if settings.k > len(labels):
            raise SettingsError(f"--k is {settings.k}, but there are only {len(labels)} images")
        inputs = Inputs.learn(features, np.arange(len(labels)), settings.components, context)
        if (
            len(labels) * inputs.layout.row_bytes
            > free_memory(context.memory, inputs.working_bytes) / 2
        ):
            raise HybridNetError(
                f"a k-NN model is its {len(labels):,} training rows, which need more than half "
                "the memory; raise --memory, lower --components or use another head"
            )
        rows = collect(lambda r: inputs.of(features.read(r)), len(labels), inputs.batch, "loading")
        head = cls(inputs, rows, labels, settings.k, bool(settings.balance))
        return head, head._leave_groups_out(features, folds)

    def _leave_groups_out(self, features: Copies, folds: Folds) -> HeldOutScores | None:
        """Score some training images by their neighbours in other groups."""
        groups = folds.group_numbers.repeat(features.per_image)
        enough = len(groups) - np.bincount(groups)[folds.group_numbers] >= self.k
        tested = np.flatnonzero(folds.testable & enough)
        if not len(tested := tested[sample(len(tested), MOST_TESTED, folds.seed)]):
            return None

        def vote(rows: Array) -> Array:
            return self._vote(self.rows[rows], groups[rows, None] == groups)

        scores = collect(vote, features.indices_of(tested), MATMUL_ROWS, "validating")
        return HeldOutScores.of_copies(tested, scores, folds.labels[tested])

    @cached_property
    def _squares(self) -> Array:
        return np.einsum("nd,nd->n", self.rows, self.rows)

    def scores(self, features: Array) -> Array:
        """Each class's share of the votes. Of classes that tie, the nearer gets slightly more."""
        return self._vote(self.inputs.of(features))

    def _vote(self, features: Array, barred: Array | None = None) -> Array:
        distances = self._squares - 2 * batch_invariant_matmul(features, self.rows.T)
        if barred is not None:
            distances[barred] = np.inf
        votes = np.zeros((len(features), self.labels.max() + 1))
        images = np.arange(len(features))
        for rank in range(self.k):
            nearest = distances.argmin(axis=1)
            votes[images, self.labels[nearest]] += 1 + TIE_BREAK / 2**rank
            distances[images, nearest] = np.inf
        votes *= class_weights(self.labels, self.balance)
        return (votes / votes.sum(axis=1, keepdims=True)).astype(np.float32)

    def parameters(self) -> Parameters:
        own = {"rows": self.rows, "labels": self.labels}
        return Parameters({"k": self.k, "balance": self.balance}, self.inputs.arrays() | own)

    @classmethod
    def restore(cls, stored: Parameters, layout: Layout) -> Self:
        arrays = stored.arrays
        return cls(
            Inputs.restore(arrays, layout), arrays["rows"], arrays["labels"], **stored.settings
        )
