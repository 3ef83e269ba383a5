"""Retakes are found, and images that are merely similar are not taken for them."""

import zipfile
from pathlib import Path

import numpy as np
import pytest
from PIL import Image
from sklearn.datasets import load_sample_images

from hybridnet_cli.data import near_duplicates
from tests.data.support import fraction_matched, fraction_reunited, opened, retake, sets_of
from tests.support import SAMPLE, shared


def fraction_found(originals, pictures):
    """Make a retake of each picture, given by its index, and return the fraction that is found."""
    random = np.random.default_rng(0)
    Path("retakes").mkdir()
    for index, picture in pictures.items():
        retake(picture, random).save(f"retakes/{index}.jpg", quality=int(random.integers(40, 90)))
    return fraction_reunited(originals, opened("retakes"), pictures)


@pytest.mark.parametrize("as_if_many", [False, True])
def test_retakes_of_pieces_of_photographs_are_found(monkeypatch, as_if_many):
    if as_if_many:
        monkeypatch.setattr(near_duplicates, "MAX_IMAGES_WITH_CROPS", 0)
        monkeypatch.setattr(near_duplicates, "BUCKET_SIZE", 20)
    corners = [(y, x) for y in range(0, 330, 100) for x in range(0, 540, 100)]
    pieces = []
    for photo in load_sample_images().images:
        pieces += [photo[y : y + 100, x : x + 100] for y, x in corners]
    pieces = [piece for piece in pieces if piece.std(axis=(0, 1)).min() > 8]
    np.save("pieces.npy", pieces)

    assert len(pieces) > 25
    assert not sets_of(opened("pieces.npy"))
    pictures = dict(enumerate(map(Image.fromarray, pieces)))
    assert fraction_found(opened("pieces.npy"), pictures) >= 0.9


def test_retakes_that_are_turned_a_little_are_found():
    corners = [(y, x) for y in range(0, 300, 140) for x in range(0, 500, 140)]
    photo = Image.fromarray(load_sample_images().images[1])
    pieces = [photo.crop((x, y, x + 140, y + 140)) for y, x in corners]
    turned = [
        piece.rotate(angle, Image.Resampling.BILINEAR).crop((15, 15, 125, 125))
        for angle in (0, -8)
        for piece in pieces
    ]
    np.save("turned.npy", turned)
    images = opened("turned.npy")
    count = len(pieces)
    assert fraction_reunited(images[:count], images[count:], range(count)) >= 0.9


def test_retakes_of_seedlings_are_found_and_other_seedlings_are_not():
    path = shared("real/seedlings.zip")
    images = opened(path)
    assert fraction_matched(images) <= 0.02

    members = [name.removeprefix(f"{path.as_posix()}/") for name in images.ids()]
    with zipfile.ZipFile(path) as archive:
        pictures = {index: Image.open(archive.open(members[index])) for index in range(0, 480, 8)}
        assert fraction_found(images, pictures) >= 0.9


def test_plain_images_are_seldom_taken_for_retakes():
    assert fraction_matched(opened(SAMPLE / "train")) < 0.05


def test_blank_images_match_nothing():
    np.save("blank.npy", np.zeros((3, 9, 9), "u1"))
    assert not sets_of(opened("blank.npy"))
