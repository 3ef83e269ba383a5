"""The columns of the table that `hybridnet label` writes, and which images may be scored."""

import os
import unicodedata
from collections.abc import Sequence

import numpy as np

from hybridnet_cli.runtime.arrays import Array
from hybridnet_cli.runtime.paths import with_slashes

TABLE_NAME = "labels.csv"  # unless --labels names another

PATH = "path"
LABEL = "label"
LABELLED_BY = "labelled_by"
REVIEWED = "reviewed"
RANDOM_SAMPLE = "random_sample"
CHECKSUM = "checksum"
BOOKKEEPING_TITLES = LABELLED_BY, REVIEWED, RANDOM_SAMPLE, CHECKSUM

PERSON = "person"
MODEL = "model"
YES = "yes"
NO = "no"

# Under this key, `Columns.about_labels` has YES wherever `is_fair_to_score` is false.
UNSCORED = "not scored"
# With fewer images to score on, the interval of the accuracy would be too wide to mean anything.
MIN_SCORED = 10
# Once the random sample has this size, it is scored without any earlier labels.
MIN_RANDOM_SAMPLE = 2 * MIN_SCORED


def is_app_header(header: Sequence[str]) -> bool:
    """Tell whether a table with these titles was written by the labelling app."""
    return {PATH, LABEL, LABELLED_BY, RANDOM_SAMPLE}.issubset(header)


def path_key(path: str) -> str:
    """Return the form of a path in which two spellings of it are equal."""
    return unicodedata.normalize("NFC", with_slashes(os.path.normpath(path)))


def is_fair_to_score(random_sample: Array, has_label: Array) -> Array:
    """Tell which of all a table's images stand for its folder, from their cells of RANDOM_SAMPLE.

    Images that the model or a person chose to label are not typical. A blank cell means that the
    label was there before the app was used. Nothing is known of how those were chosen, so they give
    way to the random sample unless they are most of the folder.
    """
    is_random = has_label & (random_sample == YES)
    is_earlier = has_label & (random_sample == "")
    if is_random.sum() >= MIN_RANDOM_SAMPLE and is_earlier.mean() < 0.5:
        return is_random
    return is_random | is_earlier


def with_new_images_labelled(labels: Array, is_listed: Array, folders: Array) -> Array:
    """Give the images that a table does not list their folders' labels, if those are classes."""
    classes = set(labels[is_listed])
    is_class = np.array([folder in classes for folder in folders], bool)
    return np.where(~is_listed & is_class, folders, labels)
