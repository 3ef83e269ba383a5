"""What `run` read and how it prepared the images, in words."""

from typing import NamedTuple

import numpy as np

from hybridnet_cli.data.dataset import Dataset
from hybridnet_cli.data.lookalikes import Matches
from hybridnet_cli.data.preprocessing import Preprocessing, cropped_share
from hybridnet_cli.data.tables.names import encode_labels
from hybridnet_cli.settings.fields import show_size


class Preparation(NamedTuple):
    text: str
    shrunk: bool
    cropped: bool


def describe_images(images: Dataset, matches: Matches | None) -> dict[str, str]:
    labels, classes = encode_labels(images.labels)
    sizes = np.bincount(labels)
    each = f"{sizes.min():,}" + (f" to {sizes.max():,}" if sizes.max() > sizes.min() else "")
    read = f"{len(images):,} images in {len(classes):,} classes of {each}, from {images.name}"
    lines = {"read": read + (f"; skipped {len(images.skipped):,}" if images.skipped else "")}
    if matches is not None:
        lines["look-alikes"] = (
            f"{matches.image_count:,} images have one" if len(matches.pairs) else "none found"
        )
        if images.groups is not None:
            grouped = np.count_nonzero(images.groups != "")
            lines["look-alikes"] += (
                f"; {grouped:,} are kept together in {len(set(images.groups) - {''}):,} groups"
            )
    return lines


def with_windows(others: Preparation | None, shrink: int) -> Preparation:
    """`others` is how the images were prepared for any branches that read no windows."""
    text = "whole, window by window, at " + (
        f"1/{shrink} of each side" if shrink > 1 else "full size"
    )
    return Preparation(f"{text}; also {others.text}" if others else text, False, False)


def describe_preparation(images: Dataset, preprocessing: Preprocessing) -> Preparation:
    """From a sample of the images. A large JPEG counts at the size at which it was decoded."""
    sizes = np.array([summary.size for summary in images.summaries])
    factors = np.array(preprocessing.size) / sizes
    steps, shrunk = [], bool((factors.max(axis=1) < 0.9).any())
    if (factors != 1).any():
        steps.append("shrunk" if (factors < 1).any() else "enlarged")
    if lost := cropped_share(images.summaries, preprocessing.size):
        crop = f"cropped by up to {lost:.0%} of a side"
        steps.append({"crop": crop, "pad": "padded", "stretch": "stretched"}[preprocessing.fit])
    colour = {1: "gray", 3: "colour"}.get(
        preprocessing.channels, f"{preprocessing.channels} channels"
    )
    done = f"({' and '.join(steps)})" if steps else "(neither shrunk nor cropped)"
    text = f"as {show_size(preprocessing.size)} pixels in {colour} {done}"
    return Preparation(text, shrunk, lost > 0 and preprocessing.fit == "crop")
