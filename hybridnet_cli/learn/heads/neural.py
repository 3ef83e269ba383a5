"""This module validates, trains and stores any head that is a torch module."""

from abc import ABC, abstractmethod
from dataclasses import asdict, dataclass, replace
from math import ceil
from typing import Any, ClassVar, Generic, Self, TypeVar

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

# This share of each target is spread over all the classes, which keeps a head from overconfidence.
LABEL_SMOOTHING = 0.1
# This many held-out images are enough for a score, and more would be missed in training.
MAX_HELD_OUT = 1000
# The mean and the scale of the inputs are measured on this many vectors.
SCALE_SAMPLE_SIZE = 1000
# With this many images for each component, the validated head goes on to become the final one, so
# its reduction is learned from all the images, without labels. With fewer, the held-out images
# would have axes of their own in it, and would not score as new images do.
MIN_IMAGES_PER_COMPONENT = 10
# It then trains on all the images for this share of its epochs, at this share of its learning rate.
FINE_TUNING_EPOCH_SHARE = 1 / 8
FINE_TUNING_RATE_SHARE = 1 / 4
# In training, torch takes about this much memory for its code and for batches.
TORCH_BYTES = 2**28


class Standardise(nn.Module):
    """A layer that centres its inputs, and brings them to unit variance with one factor for all."""

    mean: Tensor
    scale: Tensor

    def __init__(self, size: int) -> None:
        super().__init__()
        self.register_buffer("mean", torch.zeros(size))
        self.register_buffer("scale", torch.ones(1))

    def learn(self, inputs: Tensor) -> None:
        """Set the mean and the scale from a sample of inputs."""
        self.mean.copy_(inputs.mean(dim=0))
        deviation = (inputs - self.mean).square().mean().sqrt().item()
        self.scale.fill_(1 / deviation if deviation else 1)

    def forward(self, inputs: Tensor) -> Tensor:
        return (inputs - self.mean) * self.scale


class Classifier(nn.Module):
    """The whole network of a head, from its inputs to the logits of the classes."""

    def __init__(self, size: int, body: nn.Module) -> None:
        super().__init__()
        self.standardise = Standardise(size)
        self.body = body

    def forward(self, inputs: Tensor) -> Tensor:
        return self.body(self.standardise(inputs))


@dataclass(frozen=True)
class NeuralHead(ABC):
    """A head that is trained by gradient descent. A subclass says what its network is."""

    name: ClassVar[str]
    schedule: ClassVar[Schedule]
    gives_probabilities: ClassVar[bool] = True
    sums_to_one: ClassVar[bool] = True

    inputs: Inputs
    module: Classifier
    fitted_settings: dict[str, Any]  # the settings, the number of classes, and each epoch's loss

    @staticmethod
    @abstractmethod
    def build_body(layout: Layout, fitted_settings: dict[str, Any]) -> nn.Module:
        """Make an untrained network that maps standardised inputs to a logit for each class."""

    @classmethod
    @using_torch()
    def untrained(cls, inputs: Inputs, fitted_settings: dict[str, Any], seed: int) -> Self:
        """Make a head with random weights."""
        with seeded(seed):
            body = cls.build_body(inputs.layout, fitted_settings)
            return cls(inputs, Classifier(inputs.layout.size, body), fitted_settings)

    @classmethod
    def train(
        cls, features: Copies, targets: Targets, settings: NeuralSettings, context: Context
    ) -> tuple[Self, HeldOutScores | None]:
        """Train on most of the images to get held-out scores, and then on all of them."""
        folds = targets.folds
        trainer = _Trainer(cls, features, folds.labels, settings, context)
        all_images = np.arange(len(folds))
        split = folds.hold_out(min(settings.validation, MAX_HELD_OUT / len(folds)))
        if not settings.validation or not len(split.test):
            return trainer.train_from_scratch("training", all_images), None

        if len(folds) < MIN_IMAGES_PER_COMPONENT * settings.components:
            validated = trainer.train_from_scratch("validating", split.train)
            held_out = trainer.held_out_scores(validated, split.test)
            return trainer.train_from_scratch("training", all_images), held_out

        head = trainer.new_head(trainer.learn_inputs(all_images))
        table = trainer.load_inputs(head)
        trainer.fit(head, "validating", table, split.train)
        held_out = trainer.held_out_scores(head, split.test)
        trainer.fine_tune(head, table, all_images)
        return head, held_out

    @using_torch()
    @torch.inference_mode()
    def scores(self, features: Array) -> Array:
        """Return the probabilities, N × classes."""
        logits = self.module(torch.from_numpy(self.inputs.transform(features)))
        return logits.softmax(dim=1).numpy()

    def last_layer_inputs(self, features: Array) -> Array:
        """Return what the last linear layer gets for these features, as N × its width."""
        linear_layers = [layer for layer in self.module.modules() if isinstance(layer, nn.Linear)]
        recorded = []

        def record_input(_: nn.Module, arguments: tuple[Tensor, ...]) -> None:
            recorded.append(arguments[0])

        with linear_layers[-1].register_forward_pre_hook(record_input):
            self.scores(features)
        return recorded[0].numpy()

    def parameters(self) -> Parameters:
        """Return its settings and arrays, as they are saved."""
        return Parameters(self.fitted_settings, self.inputs.arrays() | state_arrays(self.module))

    @classmethod
    def restore(cls, stored: Parameters, layout: Layout) -> Self:
        """Rebuild the head from its `parameters`."""
        head = cls.untrained(Inputs.restore(stored.arrays, layout), stored.settings, seed=0)
        load_arrays(head.module, stored.arrays)
        head.module.eval()
        return head


HeadT = TypeVar("HeadT", bound=NeuralHead)


@dataclass(frozen=True)
class _Trainer(Generic[HeadT]):
    """The steps of training a kind of head on some of a set of images, given by their indices."""

    head_type: type[HeadT]
    features: Copies
    image_labels: Array
    settings: NeuralSettings
    context: Context

    def train_from_scratch(self, task: str, images: Array) -> HeadT:
        """Learn both a head's inputs and its weights from these images."""
        head = self.new_head(self.learn_inputs(images))
        self.fit(head, task, self.load_inputs(head), images)
        return head

    def learn_inputs(self, images: Array) -> Inputs:
        indices = self.features.indices_of(images)
        return Inputs.learn(self.features, indices, self.settings.components, self.context)

    def new_head(self, inputs: Inputs) -> HeadT:
        fitted_settings = asdict(self.settings) | {"classes": int(self.image_labels.max()) + 1}
        return self.head_type.untrained(inputs, fitted_settings, self.context.seed)

    def load_inputs(self, head: HeadT) -> Spool:
        """Load a head's inputs for all the images, leaving enough memory free to train it."""
        weight_bytes = sum(tensor.nbytes for tensor in head.module.parameters())
        sample_bytes = 3 * SCALE_SAMPLE_SIZE * head.inputs.layout.row_bytes
        reserved = TORCH_BYTES + WEIGHT_COPIES * weight_bytes + sample_bytes
        return head.inputs.load(self.features, self.context.memory, reserved)

    @using_torch()
    def fit(self, head: HeadT, task: str, table: Spool, images: Array) -> None:
        """Train a new head's weights on these images. `table` has the inputs of all the images."""
        indices = self.features.indices_of(images)
        scale_sample = indices[sample(len(indices), SCALE_SAMPLE_SIZE, self.context.seed)]
        head.module.standardise.learn(torch.from_numpy(table[scale_sample]))
        head.fitted_settings["losses"] = self._descend(head, task, table, indices, self.settings)

    @using_torch()
    def fine_tune(self, head: HeadT, table: Spool, images: Array) -> None:
        """Train a fitted head a little further, on these images."""
        losses = head.fitted_settings["losses"]
        rate = self.settings.learning_rate or head.schedule.rate
        settings = replace(
            self.settings,
            epochs=ceil(FINE_TUNING_EPOCH_SHARE * len(losses)),
            learning_rate=FINE_TUNING_RATE_SHARE * rate,
        )
        indices = self.features.indices_of(images)
        further_losses = self._descend(head, "fine-tuning", table, indices, settings, losses[0])
        head.fitted_settings["losses"] = losses + further_losses

    def _descend(
        self,
        head: HeadT,
        task: str,
        table: Spool,
        indices: Array,
        settings: NeuralSettings,
        reference_loss: float | None = None,
    ) -> list[float]:
        """Run gradient descent on these rows of the table, and return each epoch's loss."""
        device = open_device(self.context.device)
        module = head.module
        module.to(device)

        labels = self.image_labels.repeat(self.features.per_image)
        all_targets = torch.from_numpy(labels).long()
        weights = torch.from_numpy(class_weights(labels, bool(self.settings.balance))).to(device)

        def loss_of(positions: Array) -> Tensor:
            batch = indices[positions]
            logits = module(torch.from_numpy(table[batch]).to(device))
            targets = all_targets[batch].to(device)
            losses = cross_entropy(
                logits, targets, reduction="none", label_smoothing=LABEL_SMOOTHING
            )
            return (losses * weights[targets]).mean()

        epoch_losses = train_network(
            task,
            module,
            loss_of,
            len(indices),
            head.schedule,
            settings,
            self.context,
            reference_loss,
        )
        module.cpu()
        return epoch_losses

    def held_out_scores(self, head: HeadT, images: Array) -> HeldOutScores:
        """Score images that the head was not trained on."""
        indices = self.features.indices_of(images)
        scores = [
            head.scores(self.features.read(indices[batch]))
            for batch in batches(len(indices), MATMUL_ROWS)
        ]
        return HeldOutScores.of_copies(images, np.vstack(scores), self.image_labels[images])
