"""Each of the --trials of `run` has its own training images."""

import json

import numpy as np

import hybridnet_cli as api
from tests.support import SMALL, dataset, flags, hybridnet, stripes, write_npz


def test_trials_learn_from_their_own_training_part_alone():
    images, labels = stripes()
    noise = np.random.default_rng(0).normal(0, 150, images.shape)  # The trials must make mistakes.
    images = (images + noise).clip(0, 255).astype("u1")
    source = write_npz("x.npz", images, labels)
    command = "run", source, "--train-per-class=3", "--trials=2", "--json", *flags(SMALL)
    scores = json.loads(hybridnet(*command).stdout)
    errors = [trial["error"] for trial in scores["trials"]]
    assert errors[0] != errors[1]
    assert scores["error"] == np.mean(errors)
    assert scores["deviation"] == np.std(errors, ddof=1)

    training_parts = []
    for folder in ("hybridnet-run/trial-1", "hybridnet-run/trial-2"):
        train_ids = dataset(f"{folder}/train.h5", "ids")
        test_ids = dataset(f"{folder}/test.h5", "ids")
        assert len({*train_ids, *test_ids}) == len(train_ids) + len(test_ids) == 24

        indices = [int(image_id.split(":")[1]) for image_id in train_ids]
        assert np.bincount(labels[indices]).tolist() == [3, 3, 3]
        alone = api.learn_filters(write_npz("t.npz", images[indices]), "f.h5", **SMALL, force=True)
        assert api.info(alone)["fingerprint"] == api.info(f"{folder}/filters.h5")["fingerprint"]
        training_parts.append(indices)
    assert training_parts[0] != training_parts[1]
