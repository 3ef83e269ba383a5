"""Ways to write and open a source, to check what was read, and to make and find retakes."""

from pathlib import Path

import imagecodecs
import numpy as np
import pydicom
from PIL import Image
from pydicom.encaps import encapsulate

from hybridnet_cli.data.near_duplicates import compare_neighbours, retake_sets
from hybridnet_cli.data.opening import open_images
from hybridnet_cli.data.request import Request
from hybridnet_cli.settings.images import ImageSettings
from hybridnet_cli.settings.sources import SourceSettings


def opened(paths, **settings):
    """Open these paths as a data set, with the settings of a source."""
    return open_images(paths, Request(SourceSettings(**settings)), seed=0)


def pixels(images, **settings):
    """Return the images as a network sees them, but as N×H×W×C."""
    preprocessing = images.preprocessing(ImageSettings(**settings))
    return images.load_all(preprocessing).transpose(0, 2, 3, 1)


def assert_reads(paths, images, labels, /, **settings):
    """Check that the paths give these uint8 images, with these labels or else with none."""
    dataset = opened(paths, **settings)
    expected_images = images if images.ndim == 4 else images[..., None]
    np.testing.assert_array_equal(pixels(dataset), expected_images / np.float32(255))

    expected_labels = [""] * len(images) if labels is None else [str(label) for label in labels]
    assert dataset.labels.tolist() == expected_labels


def write_table(name, rows, delimiter=",", end="\n", start=""):
    text = start + "".join(delimiter.join(map(str, row)) + end for row in rows)
    Path(name).write_text(text, "utf-8", newline="")
    return name


def write_columns(path, /, **columns):
    """Write a table from the cells of each column, by title."""
    Path(path).parent.mkdir(parents=True, exist_ok=True)
    return write_table(path, [list(columns), *zip(*columns.values(), strict=True)])


def write_dicom(path, stored, meaning="MONOCHROME2", lossless=False, **fields):
    """Write a DICOM file. `meaning` is its PhotometricInterpretation."""
    scan = pydicom.Dataset()
    scan.SOPClassUID = pydicom.uid.SecondaryCaptureImageStorage
    scan.SOPInstanceUID = "1.2.3"
    bits = 12 if stored.itemsize > 1 else 8
    scan.set_pixel_data(stored, meaning, bits, generate_instance_uid=False)
    scan.update(fields)
    if lossless:
        scan.file_meta.TransferSyntaxUID = pydicom.uid.JPEGLSLossless
        scan.PixelData = encapsulate([bytes(imagecodecs.jpegls_encode(stored.view("u2") & 4095))])
    Path(path).parent.mkdir(parents=True, exist_ok=True)
    scan.save_as(path, enforce_file_format=True)
    return path


def retake(image, random):
    """Crop an image by up to a tenth on each side, and change its exposure and size."""
    left, top, right, bottom = random.uniform(0, 0.1, 4) * np.tile(image.size, 2)
    image = image.convert("RGB").crop((left, top, image.width - right, image.height - bottom))
    exposed = (np.asarray(image) / 255) ** random.uniform(0.7, 1.4) * random.uniform(0.6, 1.3)
    size = np.multiply(image.size, random.uniform(0.5, 1.2)).astype(int)
    return Image.fromarray((255 * exposed.clip(0, 1)).astype("u1")).resize(tuple(size))


def sets_of(images):
    return retake_sets(compare_neighbours(images), len(images))


def fraction_matched(images):
    matched = set().union(*sets_of(images))
    return len(matched) / len(images)


def fraction_reunited(originals, retakes, original_indices):
    """Return the fraction of the retakes that are in a set with their own originals."""
    sets = [set(indices) for indices in sets_of(originals.followed_by(retakes))]
    reunited = []
    for retake_index, original_index in enumerate(original_indices, len(originals)):
        reunited.append(any({retake_index, original_index} <= indices for indices in sets))
    return np.mean(reunited)
