"""The small network that tells, from a point's dense features, whether an object is centred there.

It has one hidden layer. Its outputs are a logit for each class, and then four values for the box.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Self

import numpy as np

from hybridnet_cli.runtime.arrays import Array, batches
from hybridnet_cli.tasks.calibration import sigmoid

BOX_OUTPUTS = 4
HIDDEN_UNITS = 96
STEPS = 900
BATCH_SIZE = 256
LEARNING_RATE = 0.004
WEIGHT_DECAY = 0.05
BOX_WEIGHT = 0.5  # of the boxes' errors in the loss
STARTING_LOGIT = -3  # Most points are background.
# After each such number of steps, the points that the network gets wrong are drawn more often.
STEPS_PER_ROUND = 300
HARD_SHARE = 0.3  # of a batch, which is drawn in that way


@dataclass(frozen=True)
class Network:
    """A perceptron with one layer of rectified linear units."""

    hidden_weights: Array
    hidden_bias: Array
    output_weights: Array
    output_bias: Array

    @classmethod
    def train(cls, features: Array, targets: Array, rows: Array, seed: int) -> Self:
        """Fit these rows by AdamW. A target is from 0 to 1 for each class, and then the box."""
        random = np.random.default_rng(seed)
        network = cls._untrained(features.shape[1], targets.shape[1], random)
        weights = list(vars(network).values())
        averages = [np.zeros_like(array) for array in weights]
        squares = [np.zeros_like(array) for array in weights]

        for step in range(STEPS):
            if step % STEPS_PER_ROUND == 0:
                chances = network._chances(features, targets, rows) if step else None
                drawn = random.choice(rows, (STEPS_PER_ROUND, BATCH_SIZE), p=chances)
            batch = drawn[step % STEPS_PER_ROUND]
            gradients = network.gradients(features[batch], targets[batch])

            rate = _learning_rate(step)
            correction = (1 - 0.999 ** (step + 1)) ** 0.5 / (1 - 0.9 ** (step + 1))
            for array, gradient, average, square in zip(
                weights, gradients, averages, squares, strict=True
            ):
                average += 0.1 * (gradient - average)
                square += 0.001 * (gradient * gradient - square)
                array *= 1 - rate * WEIGHT_DECAY
                array -= rate * correction * average / (np.sqrt(square) + 1e-8)
        return network

    @classmethod
    def _untrained(cls, input_count: int, output_count: int, random: np.random.Generator) -> Self:
        def weights(inputs: int, outputs: int) -> Array:
            return (random.uniform(-1, 1, (inputs, outputs)) / inputs**0.5).astype(np.float32)

        output_bias = np.zeros(output_count, np.float32)
        output_bias[:-BOX_OUTPUTS] = STARTING_LOGIT
        return cls(
            weights(input_count, HIDDEN_UNITS),
            np.zeros(HIDDEN_UNITS, np.float32),
            weights(HIDDEN_UNITS, output_count),
            output_bias,
        )

    @classmethod
    def mean_of(cls, networks: Sequence[Self]) -> Self:
        """Return one wider network, whose outputs are the means of these networks' outputs."""
        return cls(
            np.hstack([network.hidden_weights for network in networks]),
            np.hstack([network.hidden_bias for network in networks]),
            np.vstack([network.output_weights for network in networks]) / len(networks),
            np.mean([network.output_bias for network in networks], axis=0),
        )

    def _hidden(self, features: Array) -> Array:
        return np.maximum(features @ self.hidden_weights + self.hidden_bias, 0)

    def outputs(self, features: Array) -> Array:
        """Return the outputs for features N×D."""
        return self._hidden(features) @ self.output_weights + self.output_bias

    def gradients(self, features: Array, targets: Array) -> list[Array]:
        """Return the gradients of the mean loss.

        That is the cross-entropy of each class, plus the absolute errors of the box. Those count in
        proportion to the highest target, and so only near an object's centre.
        """
        hidden = self._hidden(features)
        outputs = hidden @ self.output_weights + self.output_bias
        logits, boxes = np.hsplit(outputs, [-BOX_OUTPUTS])
        nearness, true_boxes = np.hsplit(targets, [-BOX_OUTPUTS])
        of_boxes = BOX_WEIGHT * nearness.max(axis=1, keepdims=True) * np.sign(boxes - true_boxes)
        of_outputs = np.hstack([sigmoid(logits) - nearness, of_boxes]) / len(features)
        of_hidden = (of_outputs @ self.output_weights.T) * (hidden > 0)
        return [
            features.T @ of_hidden,
            of_hidden.sum(axis=0),
            hidden.T @ of_outputs,
            of_outputs.sum(axis=0),
        ]

    def _chances(self, features: Array, targets: Array, rows: Array) -> Array:
        """Return each row's chance of being drawn, which is higher if its outputs are too high."""
        excess = np.empty(len(rows))
        for batch in batches(len(rows), 4096):
            logits = self.outputs(features[rows[batch]])[:, :-BOX_OUTPUTS]
            excess[batch] = (sigmoid(logits) - targets[rows[batch], :-BOX_OUTPUTS]).max(axis=1)
        hardness = np.square(excess.clip(1e-6))
        return HARD_SHARE * hardness / hardness.sum() + (1 - HARD_SHARE) / len(rows)


def _learning_rate(step: int) -> float:
    """Rise for a tenth of the steps, and then fall to zero."""
    progress = (step + 1) / STEPS
    return LEARNING_RATE * min(10 * progress, (1 - progress) / 0.9)
