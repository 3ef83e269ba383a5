"""The files that a microscope saves for each channel are read as one image."""

import shutil
import uuid
from pathlib import Path

import numpy as np
import pytest
from PIL import Image

import hybridnet_cli as api
from hybridnet_cli import HybridNetError
from tests.data.support import assert_reads, opened, write_table
from tests.support import hybridnet, stripes

GRATINGS, LABELS = stripes(4, (16, 16))
WORDS = np.array(["ant", "bee", "cat"])[LABELS]
NOISE = np.random.default_rng(0).integers(0, 256, GRATINGS.shape, "u1")
IMAGES = np.stack([NOISE, GRATINGS], axis=3)  # Only the second channel shows the class.


def save(pattern, channels=(1, 2), images=IMAGES):
    """Save each channel as a file. The fields are the class `c`, the image `n` and `channel`."""
    for n, (image, word) in enumerate(zip(images, WORDS, strict=True)):
        for index, channel in enumerate(channels):
            name = pattern.format(c=word, n=n, channel=channel, unique=uuid.uuid4())
            path = Path("set", name)
            path.parent.mkdir(parents=True, exist_ok=True)
            Image.fromarray(image[:, :, index]).save(path)


@pytest.mark.parametrize(
    ("pattern", "channels"),
    [
        ("{c}/screen_C{n:02}_s1_w{channel}.tif", (1, 2)),
        ("{c}/screen_B{n:02}_s1_w{channel}{unique}.tif", (1, 2)),
        ("{c}/exp_w{channel}_s{n}.TIF", ("1DAPI", "2GFP")),
        ("{c}/Series{n:03}_ch{channel:02}.tif", (0, 1)),
        ("{c}/r01c{n:02}f01p01-ch{channel}sk1fk1fl1.tiff", (1, 2)),
        ("{c}/C{channel}-cell{n}.png", (1, 2)),
        ("{c}/GFP_mouse{n}_c{channel}.png", (1, 2)),
        ("{c}/plate_A{n:02}f00d{channel}.png", (0, 1)),
        ("{c}/B - {n:02}(fld 1 wv {channel}).png", ("Blue - FITC", "UV - DAPI")),
        ("{c}/B{n:02}_{channel}_001.png", ("01_1_1_DAPI", "02_1_1_GFP")),
        ("{c}/p_B{n:02}_T0001F001L01A0{channel}Z01C0{channel}.png", (1, 2)),
        ("{c}/{n}_{channel}.png", ("DAPI", "Sox2")),
        ("{c}/{channel}_{n}.png", ("DAPI", "GFP")),
        ("{c}/{n}_{channel}.png", ("red", "blue")),
        ("{c}/{channel}/{n}.png", ("DAPI", "GFP")),
    ],
)
def test_the_names_that_microscopes_give(pattern, channels):
    save(pattern, channels)
    assert_reads("set", IMAGES, WORDS)
    listed = opened(sorted(path for path in Path("set").rglob("*") if path.is_file()))
    assert listed.labels.tolist() == WORDS.tolist()
    assert len(opened("set", join_channels=False, class_level=1)) == 24


def test_a_stain_that_is_shown_in_colour_is_one_channel():
    coloured = IMAGES[..., None] * np.array([[0, 0, 1], [0, 1, 0]], "u1")
    save("{c}/{n}_ch{channel}.png", images=coloured)
    save("{c}/{n}_overlay.png", [0], coloured.sum(axis=3, keepdims=True, dtype="u1"))
    assert_reads("set", IMAGES, WORDS)


@pytest.mark.parametrize("channels", [("red", "blue"), ("c1", "c2"), ("w1", "w2")])
def test_colour_photographs_are_not_channels(channels):
    colour = np.stack([IMAGES, 255 - IMAGES, IMAGES // 2], axis=4)
    save("{c}/mug{n}_{channel}.png", channels, colour)
    images = opened("set")
    assert (len(images), images.groups) == (24, None)


def test_the_columns_of_tiles_are_not_channels():
    save("{c}/tile_r{n}_c{channel}.png")
    assert len(opened("set")) == 24


def test_channels_that_are_not_joined_stay_in_one_group():
    save("{c}/{n}_ch{channel}.png")
    assert len(set(opened("set", join_channels=False).groups)) == 12


@pytest.mark.parametrize("form", ["{n}", "{n}_w1.png", "{n}_w2.png"])
def test_a_table_may_name_the_image_or_any_of_its_files(form):
    save("site{n}_w{channel}.png")
    rows = [("site" + form.format(n=n), word) for n, word in enumerate(WORDS)]
    assert_reads("set", IMAGES, WORDS, labels=write_table("l.csv", rows))
    write_table("set/l.csv", rows)
    assert_reads("set", IMAGES, WORDS)


def test_a_manifest_may_have_a_column_or_a_row_for_each_channel():
    save("{n}_w{channel}.png")
    rows = [(f"{n}_w1.png", f"{n}_w2.png", word) for n, word in enumerate(WORDS)]
    write_table("set/m.csv", [("FileName_DNA", "FileName_Actin", "label"), *rows])
    for source in "set/m.csv", "set":
        assert_reads(source, IMAGES, WORDS)

    rows = [(name, word) for *names, word in rows for name in names]
    assert_reads(write_table("set/m.csv", rows), IMAGES, WORDS)
    write_table("set/m.csv", [*rows[:-1], (rows[-1][0], "dog")])
    for source in "set/m.csv", "set":
        with pytest.raises(HybridNetError, match=r"second label, 'dog'.*--no-join-channels"):
            opened(source)


def test_a_missing_file_is_named():
    save("{c}/{n}_w{channel}.png")
    Path("set/bee/5_w2.png").unlink()
    said = hybridnet("run", "set", status=1).stderr
    assert "set/bee/5_w1.png: it has no file for channel 2" in said
    assert api.run("set", net="pixels", groups="none", on_error="skip")["train_count"] == 11


def test_a_model_joins_new_files_as_it_did_in_training(made):
    save("{c}/{n}_w{channel}.png")
    scores = api.run("set", net="pixels", groups="none")
    assert "joined from a file for the channels 1, 2" in scores["about"]["read"]
    model = scores["model"]
    files = ["set/cat/9_w2.png", "set/cat/9_w1.png"]
    assert api.classify(files, model).labels == ["cat"]
    said = hybridnet("classify", "-", "--model", model, input="\n".join(files)).stdout
    assert len(said.splitlines()) == 2
    with pytest.raises(HybridNetError, match="no file for channel 1"):
        api.classify(files[0], model)
    assert len(api.classify("set", made.model).ids) == 24  # It was trained on whole files.

    shutil.rmtree("set")
    save("{n}_{channel}.png", ("dapi", "gfp"))
    with pytest.raises(HybridNetError, match=r"channels dapi, gfp, but .* of 1, 2"):
        api.classify("set", model)


@pytest.mark.parametrize(
    "pattern", ["{c}/{n}_w{channel}_thumb{unique}.png", "thumbnails/{n}_w{channel}.png"]
)
def test_thumbnails_are_passed_over(pattern):
    save("{c}/{n}_w{channel}.png")
    save(pattern, images=IMAGES[:, ::4, ::4])
    assert_reads("set", IMAGES, WORDS)


def test_pictures_of_thumbs_are_a_class():
    save("{channel}/{n}.png", ("finger", "thumb"))
    assert opened("set").classes == ["finger", "thumb"]
