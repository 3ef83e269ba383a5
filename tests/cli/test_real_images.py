"""Pipes, unusual names, other scales and broken images, through the real command."""

import csv
import io
import shutil
import subprocess

import numpy as np
import pytest

import hybridnet_cli as api
from hybridnet_cli import HybridNetError
from hybridnet_cli.runtime.paths import with_slashes
from tests.support import (
    COMMAND,
    SMALL,
    dataset,
    hybridnet,
    needs_posix,
    stripes,
    write_folder,
    write_npz,
)

UNUSUAL_LABELS = ["=1+1", "-1", 'tab\tand "line\nbreak" é']


def cells_of(text):
    return list(csv.reader(io.StringIO(text), "excel-tab"))[1:]


def test_paths_are_classified_as_they_arrive(made):
    command = [*COMMAND, "classify", "-", "--model", made.model]
    with subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True) as job:
        for label in "21":
            image = min((made.folder / label).iterdir())
            print(made.folder, image, sep="\n", file=job.stdin, flush=True)
            if label == "2":
                assert job.stdout.readline() == "id\tlabel\tscore\n"
            assert job.stdout.readline().split("\t")[1] == label
    assert job.returncode == 0


@needs_posix
def test_unusual_names_stay_text(tmp_path):
    images, labels = stripes()
    for number, name in enumerate(UNUSUAL_LABELS):
        write_folder(tmp_path, images[labels == number], [name] * 8)
    model = api.run(tmp_path, **SMALL)["model"]
    paths = [f"{name}/000.png" for name in UNUSUAL_LABELS]
    rows = cells_of(hybridnet("classify", "-", "-0", "-m", model, input="\0".join(paths)).stdout)
    assert [row[0] for row in rows] == ["'=1+1/000.png", "'-1/000.png", paths[2]]
    assert [row[1] for row in rows] == ["'=1+1", "-1", UNUSUAL_LABELS[2]]


def test_a_broken_image_stops_the_job_or_is_skipped(made, tmp_path):
    folder = shutil.copytree(made.folder, tmp_path / "images")
    path = folder / "1/009.png"
    path.write_bytes(path.read_bytes()[:120])
    broken = with_slashes(path)
    command = "extract", folder, "--filters", made.filters, "--out", "s.h5"
    assert f"{broken}: it is damaged" in hybridnet(*command, status=1).stderr
    assert not (tmp_path / "s.h5").exists()
    assert "skipped 1 of 24" in hybridnet(*command, "--on-error=skip").stderr
    assert dataset("s.h5", "skipped/ids") == [broken]
    assert broken not in dataset("s.h5", "ids")
    for name in ("features", "labels"):
        np.testing.assert_array_equal(
            dataset("s.h5", name), np.delete(dataset(made.store, name), 9, 0)
        )


def test_another_scale_is_not_classified_in_silence(made):
    images, labels = stripes(5, seed=1)
    floats = write_npz("floats.npz", images.astype(float), labels)
    with pytest.raises(HybridNetError, match=r"floats.npz: .*--scale 1/255"):
        api.classify(floats, made.model)
    with pytest.raises(HybridNetError, match="--scale 1/255"):
        api.extract(floats, made.filters, "s.h5")
    scaled = api.classify(floats, made.model, scale="1/255")
    np.testing.assert_array_equal(scaled.scores, api.classify(made.test, made.model).scores)
    with pytest.raises(HybridNetError, match="--scale 255"):
        api.classify(made.test, api.run(floats, **SMALL)["model"])
    with pytest.raises(HybridNetError, match=r"dim.npz: its pixels reach .*--scale 255"):
        api.classify(write_npz("dim.npz", images.astype("u2")), made.model)
    assert api.classify("dim.npz", made.model, scale=1).ids


@pytest.mark.parametrize(
    "settings", [dict(size=200_000), dict(num_filters="24,16", patch=5, size=64)]
)
def test_too_many_features_are_refused_at_once(made, settings):
    with pytest.raises(HybridNetError, match="--max-features"):
        api.learn_filters(made.test, "f.h5", **settings)
