"""Each class's share of a group of images, corrected for the pull towards the training mix.

The shares are estimated by expectation maximisation (Saerens, Latinne and Decaestecker, 2002).
Their intervals come from chains of a Gibbs sampler. Each chain has a calibration that is wrong by
as much as so few training images allow.
"""

import os
from collections.abc import Iterator
from dataclasses import replace

import numpy as np

from hybridnet_cli.data.groups import NEAR_DUPLICATES
from hybridnet_cli.data.naming import ARRAY_IMAGE_ID
from hybridnet_cli.data.tables.names import encode_labels
from hybridnet_cli.runtime.arrays import Array
from hybridnet_cli.runtime.notes import note
from hybridnet_cli.runtime.sampling import sample
from hybridnet_cli.tasks.base import Decision, GroupShare, Predictions
from hybridnet_cli.tasks.calibration import Calibration
from hybridnet_cli.tasks.classes import ClassDecision
from hybridnet_cli.validation.statistics import wilson_interval

EM_STEPS = 50
# The size of the sampling. More of each gives steadier intervals, and takes longer.
CHAINS = 200
GIBBS_STEPS = 40
MAX_SAMPLED_IMAGES = 400
# The Dirichlet prior's count of each class in a group. Below 1, it lets a class be absent.
PRIOR_COUNT = 0.3
# The standard errors of a class's logit and of the log temperature, times the root of the number
# of images that they were fitted to.
BIAS_ERROR = 2
TEMPERATURE_ERROR = 2


def with_shares(
    predictions: Predictions, decision: Decision, model_name: str, seed: int
) -> Predictions:
    """Add the share of each class in each group to a model's predictions."""
    predictions.task.require_classes("--per-group")
    calibration = decision.calibration if isinstance(decision, ClassDecision) else None
    if not calibration or not calibration.mix:
        calibration = None
        note(
            f"{model_name}: its shares are plain counts, which include its mistakes. To have them "
            "corrected, train it again, with no good class"
        )
    return replace(predictions, shares=list(shares_by_group(predictions, calibration, seed)))


def shares_by_group(
    predictions: Predictions, calibration: Calibration | None, seed: int
) -> Iterator[GroupShare]:
    """Yield every class's share of every group. Without a calibration, they are plain counts."""
    group_indices, group_names = encode_labels(_named_groups(predictions))
    order = np.argsort(group_indices, kind="stable")
    members_by_group = np.split(order, np.cumsum(np.bincount(group_indices))[:-1])
    labels = np.array(predictions.labels, object)

    for group, members in zip(group_names, members_by_group, strict=True):
        answered = members[labels[members] != ""]
        counts = [int(np.count_nonzero(labels[members] == name)) for name in predictions.classes]
        if not len(answered):
            estimates = np.zeros((len(counts), 3))
        elif calibration and predictions.probabilities is not None:
            estimates = _corrected(predictions.probabilities[answered], calibration, seed)
        else:
            shares = [count / len(answered) for count in counts]
            estimates = np.array(
                [[share, *wilson_interval(share, len(answered))] for share in shares]
            )

        # An image with no label may be of any class, so it raises every class's upper end.
        missing = 1 - len(answered) / len(members)
        estimates = (1 - missing) * estimates + [0, 0, missing]
        for name, count, estimate in zip(predictions.classes, counts, estimates, strict=True):
            yield GroupShare(group, name, count, *estimate.tolist())
        if missing:
            yield GroupShare(group, "", len(members) - len(answered), missing, missing, missing)


def _named_groups(predictions: Predictions) -> list[str]:
    """Return each image's group. One with no named group goes with its folder or file of arrays."""
    groups = list(predictions.groups or [""] * len(predictions.ids))
    for index, image in enumerate(predictions.ids):
        if groups[index] and not groups[index].startswith(NEAR_DUPLICATES):
            continue
        if ARRAY_IMAGE_ID.fullmatch(image):
            groups[index] = image.rpartition(":")[0]
        else:
            groups[index] = os.path.dirname(image) or "."
    return groups


def _corrected(probabilities: Array, calibration: Calibration, seed: int) -> Array:
    """Return classes × 3: the estimated shares, and the ends of their 95% intervals."""
    count, class_count = probabilities.shape
    likelihoods = probabilities.astype(float).clip(1e-9) / np.array(calibration.mix)
    shares = np.full(class_count, 1 / class_count)
    for _ in range(EM_STEPS):
        shares = _normalised(likelihoods * shares).mean(axis=0)

    low, high = np.quantile(_sampled_shares(likelihoods, calibration, seed), [0.025, 0.975], axis=0)
    # The ends are whole images, and the interval has room for at least one.
    low = np.floor(low * count + 1e-9).clip(0, count - 1) / count
    high = np.ceil(high * count - 1e-9).clip(1, count) / count
    return np.column_stack([shares, np.minimum(low, shares), np.maximum(high, shares)])


def _sampled_shares(likelihoods: Array, calibration: Calibration, seed: int) -> Array:
    """Draw plausible shares, chains × classes, by Gibbs sampling."""
    random = np.random.default_rng(seed)
    count, class_count = likelihoods.shape
    class_sizes = np.array(calibration.class_sizes).clip(1)

    logits = np.log(likelihoods[sample(count, MAX_SAMPLED_IMAGES, seed)])
    log_factors = random.normal(0, TEMPERATURE_ERROR / class_sizes.sum() ** 0.5, (CHAINS, 1, 1))
    biases = random.normal(0, BIAS_ERROR / class_sizes**0.5, (CHAINS, 1, class_count))
    logits = np.exp(log_factors) * logits + biases
    by_chain = np.exp(logits - logits.max(axis=2, keepdims=True))

    weights = np.ones((CHAINS, class_count))
    for _ in range(GIBBS_STEPS):
        # Draw each image's class given the weights, and then the weights given those classes.
        cumulative = (by_chain * weights[:, None]).cumsum(axis=2)
        draws = random.random((*cumulative.shape[:2], 1)) * cumulative[..., -1:]
        counts = np.diff(np.count_nonzero(cumulative >= draws, axis=1), prepend=0)
        weights = random.gamma(counts + PRIOR_COUNT) + 1e-12
    # For a sample of a larger group, the counts are only one draw from the group's shares.
    return _normalised(counts if count <= MAX_SAMPLED_IMAGES else weights)


def _normalised(values: Array) -> Array:
    return values / values.sum(axis=-1, keepdims=True)
