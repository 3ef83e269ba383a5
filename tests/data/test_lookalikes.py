from io import BytesIO
from pathlib import Path

import numpy as np
import pytest
from PIL import Image
from sklearn.datasets import load_sample_images

from hybridnet_cli.data import lookalikes
from hybridnet_cli.data.lookalikes import compare_neighbours, retake_sets
from tests.data.support import opened
from tests.support import SAMPLE, shared


def retake(image, random):
    """Another crop, of up to a tenth on each side, and another exposure and size."""
    left, top, right, bottom = random.uniform(0, 0.1, 4) * np.tile(image.size, 2)
    image = image.convert("RGB").crop((left, top, image.width - right, image.height - bottom))
    exposed = (np.asarray(image) / 255) ** random.uniform(0.7, 1.4) * random.uniform(0.6, 1.3)
    size = np.multiply(image.size, random.uniform(0.5, 1.2)).astype(int)
    return Image.fromarray((255 * exposed.clip(0, 1)).astype("u1")).resize(tuple(size))


def sets_of(images):
    return retake_sets(compare_neighbours(images), len(images))


def share_matched(images):
    return len({row for rows in sets_of(images) for row in rows}) / len(images)


def share_reunited(originals, retakes, rows):
    """`rows` has the place among the originals of each retake's."""
    sets = [set(each) for each in sets_of(originals.followed_by(retakes))]
    pairs = enumerate(rows, len(originals))
    return np.mean([any(each.issuperset(pair) for each in sets) for pair in pairs])


def share_found(originals, pictures):
    random = np.random.default_rng(0)
    Path("retakes").mkdir()
    for row, picture in pictures.items():
        retake(picture, random).save(f"retakes/{row}.jpg", quality=int(random.integers(40, 90)))
    return share_reunited(originals, opened("retakes"), pictures)


@pytest.mark.parametrize("as_if_many", [False, True])
def test_retakes_of_pieces_of_photographs_are_found(monkeypatch, as_if_many):
    if as_if_many:
        monkeypatch.setattr(lookalikes, "MOST_CROPPED", 0)
        monkeypatch.setattr(lookalikes, "CELL_IMAGES", 20)
    corners = [(y, x) for y in range(0, 330, 100) for x in range(0, 540, 100)]
    pieces = [
        photo[y : y + 100, x : x + 100] for photo in load_sample_images().images for y, x in corners
    ]
    np.save("pieces.npy", pieces := [piece for piece in pieces if piece.std(axis=(0, 1)).min() > 8])
    assert len(pieces) > 25
    assert not sets_of(opened("pieces.npy"))
    assert share_found(opened("pieces.npy"), dict(enumerate(map(Image.fromarray, pieces)))) >= 0.9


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
    images, count = opened("turned.npy"), len(pieces)
    assert share_reunited(images[:count], images[count:], range(count)) >= 0.9


def test_seedlings():
    images = opened(shared("real/seedlings.zip"))
    assert share_matched(images) <= 0.02
    pictures = {
        row: Image.open(BytesIO(images.sources[0]._content(row))) for row in range(0, 480, 8)
    }
    assert share_found(images, pictures) >= 0.9


def test_plain_images_are_seldom_taken_for_retakes():
    assert share_matched(opened(SAMPLE / "train")) < 0.05


def test_blank_images_match_nothing():
    np.save("blank.npy", np.zeros((3, 9, 9), "u1"))
    assert not sets_of(opened("blank.npy"))
