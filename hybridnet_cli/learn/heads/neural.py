"""A head that is a torch module: its validation, training and storage."""

from abc import ABC, abstractmethod
from dataclasses import asdict, dataclass
from typing import Any, ClassVar, Self

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn.functional import cross_entropy

from hybridnet_cli.features.vectors import Copies
from hybridnet_cli.features.views import Layout
from hybridnet_cli.learn.heads.inputs import Inputs
from hybridnet_cli.learn.targets import Targets
from hybridnet_cli.runtime.arrays import MATMUL_ROWS, Array, Parameters, batches
from hybridnet_cli.runtime.context import Context
from hybridnet_cli.runtime.devices import open_device, seeded, using_torch
from hybridnet_cli.runtime.memory import Spool
from hybridnet_cli.runtime.sampling import sample
from hybridnet_cli.runtime.training.loop import (
    WEIGHT_COPIES,
    Schedule,
    load_arrays,
    state_arrays,
    train_network,
)
from hybridnet_cli.settings.heads import NeuralSettings
from hybridnet_cli.validation.held_out import HeldOutScores
from hybridnet_cli.validation.splits import class_weights

LABEL_SMOOTHING = 0.1
MOST_TESTED = 1000  # Enough for a score.
SCALE_SAMPLE = 1000
# With so many, the validated and the final head share a reduction, which sees no labels. With
# fewer, held-out images would have axes of their own, and would not score as new ones do.
IMAGES_A_COMPONENT = 10
TORCH_BYTES = 2**28  # What training takes for code and batches.


class Standardise(nn.Module):
    """Centres the features, and brings them to unit variance with one factor for all."""

    mean: Tensor
    scale: Tensor

    def __init__(self, size: int) -> None:
        super().__init__()
        self.register_buffer("mean", torch.zeros(size))
        self.register_buffer("scale", torch.ones(1))

    def learn(self, rows: Tensor) -> None:
        self.mean.copy_(rows.mean(dim=0))
        self.scale.fill_(1 / ((rows - self.mean).square().mean().sqrt().item() or 1))

    def forward(self, rows: Tensor) -> Tensor:
        return (rows - self.mean) * self.scale


class Classifier(nn.Module):
    def __init__(self, size: int, body: nn.Module) -> None:
        super().__init__()
        self.standardise, self.body = Standardise(size), body

    def forward(self, rows: Tensor) -> Tensor:
        return self.body(self.standardise(rows))


@dataclass(frozen=True)
class NeuralHead(ABC):
    schedule: ClassVar[Schedule]
    name: ClassVar[str]
    gives_probabilities: ClassVar[bool] = True
    gives_shares: ClassVar[bool] = True

    inputs: Inputs
    module: Classifier
    notes: dict[str, Any]  # the settings, the number of classes and how training went

    @staticmethod
    @abstractmethod
    def body(layout: Layout, notes: dict[str, Any]) -> nn.Module:
        """An untrained network from standardised rows to the logits of notes["classes"] classes."""

    @classmethod
    def train(
        cls, features: Copies, targets: Targets, settings: NeuralSettings, context: Context
    ) -> tuple[Self, HeldOutScores | None]:
        """Train on most of the images to get held-out scores, and then again on all of them."""
        folds = targets.folds
        labels = folds.labels.repeat(features.per_image)
        everything = np.arange(len(folds))
        notes = asdict(settings) | {"classes": int(labels.max()) + 1}

        def learn_inputs(images: Array) -> Inputs:
            return Inputs.learn(features, features.indices_of(images), settings.components, context)

        can_share = len(folds) >= IMAGES_A_COMPONENT * settings.components
        shared_inputs = learn_inputs(everything) if can_share else None
        shared_table: Spool | None = None

        def fit_on(stage: str, images: Array) -> Any:
            nonlocal shared_table
            inputs = shared_inputs or learn_inputs(images)
            head = cls(inputs, cls._untrained(inputs, notes, context.seed), dict(notes))
            table = shared_table or head._load(features, context)
            shared_table = table if can_share else None
            head._fit(stage, table, labels, features.indices_of(images), settings, context)
            return head

        train, test = folds.hold_out(min(settings.validation, MOST_TESTED / len(folds)))
        if not settings.validation or not len(test):
            return fit_on("training", everything), None

        validated = fit_on("validating", train)
        tested = features.indices_of(test)
        scores = [
            validated.scores(features.read(tested[batch]))
            for batch in batches(len(tested), MATMUL_ROWS)
        ]
        held_out = HeldOutScores.of_copies(test, np.vstack(scores), folds.labels[test])
        return fit_on("training", everything), held_out

    def _load(self, features: Copies, context: Context) -> Spool:
        """Load the network's input for every image, leaving enough memory free to train it."""
        weight_bytes = sum(tensor.nbytes for tensor in self.module.parameters())
        sample_bytes = 3 * SCALE_SAMPLE * self.inputs.layout.row_bytes
        reserved = TORCH_BYTES + WEIGHT_COPIES * weight_bytes + sample_bytes
        return self.inputs.load(features, context.memory, reserved)

    @classmethod
    @using_torch()
    def _untrained(cls, inputs: Inputs, notes: dict[str, Any], seed: int) -> Classifier:
        with seeded(seed):
            return Classifier(inputs.layout.size, cls.body(inputs.layout, notes))

    @using_torch()
    def _fit(
        self,
        task: str,
        table: Spool,
        labels: Array,
        rows: Array,
        settings: NeuralSettings,
        context: Context,
    ) -> None:
        device, module = open_device(context.device), self.module
        sample_rows = rows[sample(len(rows), SCALE_SAMPLE, context.seed)]
        module.standardise.learn(torch.from_numpy(table[sample_rows]))
        module.to(device)
        targets = torch.from_numpy(labels).long()
        shares = torch.from_numpy(class_weights(labels, bool(settings.balance))).to(device)

        def loss_of(batch: Array) -> Tensor:
            logits = module(torch.from_numpy(table[rows[batch]]).to(device))
            wanted = targets[rows[batch]].to(device)
            losses = cross_entropy(
                logits, wanted, reduction="none", label_smoothing=LABEL_SMOOTHING
            )
            return (losses * shares[wanted]).mean()

        self.notes["losses"] = train_network(
            task, module, loss_of, len(rows), self.schedule, settings, context
        )
        module.cpu()

    @using_torch()
    @torch.inference_mode()
    def scores(self, features: Array) -> Array:
        """Probabilities, N × classes."""
        return self.module(torch.from_numpy(self.inputs.of(features))).softmax(dim=1).numpy()

    def fused(self, features: Array) -> Array:
        """The input of the last linear layer, N × width."""
        last, taken = (
            [each for each in self.module.modules() if isinstance(each, nn.Linear)][-1],
            [],
        )
        with last.register_forward_pre_hook(lambda _, inputs: taken.append(inputs[0])):
            self.scores(features)
        return taken[0].numpy()

    def parameters(self) -> Parameters:
        return Parameters(self.notes, self.inputs.arrays() | state_arrays(self.module))

    @classmethod
    def restore(cls, stored: Parameters, layout: Layout) -> Self:
        inputs = Inputs.restore(stored.arrays, layout)
        module = cls._untrained(inputs, stored.settings, 0)
        load_arrays(module, stored.arrays)
        return cls(inputs, module.eval(), stored.settings)
