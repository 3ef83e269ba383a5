"""Calibration turns scores into probabilities, by fitting an inverse temperature."""

import numpy as np
import pytest
from scipy.special import softmax

from hybridnet_cli.tasks.calibration import Calibration
from hybridnet_cli.validation.held_out import HeldOutScores


def test_the_temperature_that_made_the_labels_is_found():
    random = np.random.default_rng(0)
    scores = random.normal(size=(5000, 4))
    cumulative_probabilities = softmax(3 * scores, axis=1).cumsum(axis=1)
    labels = np.count_nonzero(cumulative_probabilities < random.random((5000, 1)), axis=1)
    indices = np.arange(5000)

    of_scores = Calibration.fit(HeldOutScores(indices, scores, labels))
    assert of_scores.inverse_temperature == pytest.approx(3, rel=0.05)

    probabilities = HeldOutScores(indices, softmax(scores, axis=1), labels)
    of_probabilities = Calibration.fit(probabilities, logarithmic=True)
    assert of_probabilities.inverse_temperature == pytest.approx(3, rel=0.05)


def test_a_few_right_answers_give_no_certainty():
    labels = np.arange(8) % 2
    calibration = Calibration.fit(HeldOutScores(np.arange(8), np.eye(2)[labels], labels))
    assert calibration.probabilities(np.eye(2))[0, 0] == pytest.approx(0.9, rel=1e-3)
