"""A small model of each kind that `run` and the estimators make, for `tests.released.make`."""

import json
import os
import shutil
from pathlib import Path
from tempfile import TemporaryDirectory
from unittest.mock import patch

import numpy as np

import hybridnet_cli as api
from hybridnet_cli.learn.heads import svm
from tests.released.make_families import save_tiny_networks
from tests.support import stripes

TINY = dict(num_filters="2,3", patch=3, block=20, overlap=0)
NEURAL = dict(components=2, epochs=3, validation=0.3, holdout=0)
# By the model's name: its training images, and the settings of `run`.
RUNS = {
    "weighed": ("classes.npz", dict(net="covariance", effort=2, size=16)),
    "weighed-recall": ("classes.npz", dict(net="contrast", effort=2, min_recall="dent=0.8")),
    "weighed-pretrained": ("classes.npz", dict(net="colour", pretrained="resnet")),
    "windows": ("classes.npz", dict(branch="net=windows:detectors=8")),
    "knn": ("classes.npz", dict(TINY, head="knn", components=2)),
    "mlp": ("classes.npz", dict(TINY, **NEURAL, head="mlp", hidden=3)),
    "attn": ("classes.npz", dict(TINY, **NEURAL, head="attn", dim=2)),
    "encoder": ("classes.npz", dict(net="discriminative", layers="4,2", size=6, epochs=3)),
    "good-only": ("good.npz", dict()),
    "good-only-pretrained": ("good.npz", dict(pretrained="resnet")),
    "known-faults": ("classes.npz", dict(normal="good", net="contrast", effort=2)),
    "known-faults-recall": ("classes.npz", dict(TINY, normal="good", min_recall=0.8)),
    "known-faults-knn": ("classes.npz", dict(TINY, normal="good", head="knn", components=2)),
}
MODELS = [*RUNS, "image-classifier", "svm-classifier", "byte-weights"]


def write_images():
    """Write the training sets, and new images of which some deserve no label."""
    pixels, labels = stripes(6, (40, 40))
    names = np.array(["good", "crack", "dent"])[labels]
    np.savez_compressed("classes.npz", images=pixels, labels=names, part=np.arange(18) // 2)
    np.savez_compressed("good.npz", images=pixels[:6], labels=names[:6])

    new_pixels, new_labels = stripes(2, (40, 40), seed=1)
    blank = np.full((1, 40, 40), 128, np.uint8)
    noise = np.random.default_rng(0).integers(0, 256, (1, 40, 40), np.uint8)
    new_names = [*np.array(["good", "crack", "dent"])[new_labels], "crack", "crack"]
    np.savez_compressed(
        "new.npz", images=np.concatenate([new_pixels, blank, noise]), labels=new_names
    )
    return pixels, names


def make_runs(home):
    """Fill the folder `runs` of `home`. Only the first run keeps its whole work folder."""
    folder = home / "runs"
    folder.mkdir()
    os.chdir(folder)
    pixels, names = write_images()

    with TemporaryDirectory() as scratch:
        save_tiny_networks(Path(scratch))
        shutil.copytree(folder, scratch, dirs_exist_ok=True)
        os.chdir(scratch)  # A branch names its network by a relative path.
        for name, (images, settings) in RUNS.items():
            scores = api.run(images, workdir=name, groups="none", **settings)
            shutil.copy(scores["model"], folder / f"{name}.h5")
        os.chdir(folder)
    api.run("classes.npz", workdir="work", folds=2, **RUNS["weighed"][1])

    Path("contrast.toml").write_text('net = "contrast"\n')
    classifier = api.ImageClassifier(effort=1, config="contrast.toml")
    classifier.fit(pixels, names).save("image-classifier.h5")
    os.remove("contrast.toml")
    api.SvmClassifier(api.HybridNet(**TINY)).fit(pixels, names).save("svm-classifier.h5")
    with patch.object(svm, "MAX_FLOAT_WEIGHTS", 1):
        api.train_svm("work/train.h5", "byte-weights.h5")

    for name in MODELS:
        where = name in ("windows", "good-only", "known-faults")
        api.classify("new.npz", f"{name}.h5", f"{name}-preds.h5", where=where)
    fingerprints = {str(path): api.info(path)["fingerprint"] for path in Path().rglob("*.h5")}
    Path("index.json").write_text(json.dumps(fingerprints, indent=0, sort_keys=True) + "\n")
