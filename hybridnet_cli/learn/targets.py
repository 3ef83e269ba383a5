"""The targets: the labels of some images, with the task that says what they mean."""

from dataclasses import dataclass
from typing import Self

import numpy as np

from hybridnet_cli.data.groups import group_numbers
from hybridnet_cli.data.samples import Samples
from hybridnet_cli.runtime.arrays import Array
from hybridnet_cli.tasks.base import Task
from hybridnet_cli.validation.splits import BalancedFolds, Folds


@dataclass(frozen=True)
class Targets:
    """What a model is to predict for each image, and which images must stay together."""

    task: Task
    samples: Samples
    folds: Folds  # stratified by the task, and keeping each group whole

    @classmethod
    def of(cls, samples: Samples, task: Task, seed: int = 0) -> Self:
        """Take the labels and groups of these samples. The seed decides every split of them."""
        folds_class = Folds if task.is_categorical else BalancedFolds
        folds = folds_class(task.strata(samples.labels), group_numbers(samples.groups), seed)
        return cls(task, samples, folds)

    def __len__(self) -> int:
        return len(self.folds)

    def __getitem__(self, indices: Array) -> "Targets":
        return Targets(self.task, self.samples[indices], self.folds[indices])

    @property
    def labelled(self) -> Array:
        """The indices of the images that have a label."""
        return np.flatnonzero(self.folds.labels >= 0)

    def encoded(self) -> Array:
        """Return the matrix that a head regresses on, with a row for each image."""
        return self.task.encode(self.samples.labels)

    def centred(self) -> tuple[Array, Array]:
        """Return `encoded` less an offset for each column, and those offsets.

        A head's bias is penalised as its weights are, so it could not reach a mean that is far
        from 0. Classes are encoded near 0, and have no offset.
        """
        encoded = self.encoded()
        offsets = np.zeros(encoded.shape[1]) if self.task.is_categorical else encoded.mean(axis=0)
        return encoded - offsets, offsets
