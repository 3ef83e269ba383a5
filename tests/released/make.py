"""`python -m tests.released.make` writes a small file of every kind, for a new format version.

The files of earlier versions are never written again: they are what users have.
"""

import os
import shutil
from pathlib import Path
from unittest.mock import patch

import numpy as np

import hybridnet_cli as api
from hybridnet_cli.runtime.training import loop as training
from hybridnet_cli.store.files import FORMAT_VERSION
from tests.released.make_families import make_families, write_index
from tests.released.make_runs import make_runs
from tests.released.make_tasks import make_tasks
from tests.support import stripes, write_folder, write_npz

TINY = dict(num_filters="2,3", patch=3, block=12, overlap=0)
BLEND = dict(branch=["atoms=3", "size=9:block=4:pyramid=1:contrast=local:smooth=2"], reduce=3)


def make():
    """Write the files of the single steps in this folder, and list them in index.json."""
    pixels, labels = stripes(3, (24, 12))
    images = write_npz("images.npz", pixels, np.array(["a", "é", "=1"])[labels])
    api.tune(images, "tuned.toml", effort=2)
    api.suggest(write_npz("pool.npz", pixels), count=2, workdir=".")
    os.remove("pool.npz")
    api.run(images, net="pixels", workdir="work")
    shutil.move("work/groups.h5", "groups.h5")
    shutil.rmtree("work")
    api.learn_filters(images, "plain.h5", **TINY)
    api.learn_filters(images, "wide.h5", **TINY | {"block": "24x12"})
    api.learn_filters(images, "blend.h5", **TINY, **BLEND, augment="mirror,shift,zoom,turn")
    for net in "discriminative", "autoencoder", "pca", "pixels":
        api.train_encoder(images, f"{net}.h5", net=net, layers="4,2", size=6, epochs=3)
    for name in "plain", "wide", "blend", "discriminative", "autoencoder", "pca", "pixels":
        api.extract(images, f"{name}.h5", f"{name}-features.h5")
    for index in 0, 1:
        api.extract(images, "plain.h5", f"shard-{index}.h5", shard=(index, 2))
    folder = write_folder(Path("folder"), pixels[:2], labels[:2])
    (folder / "0/000.png").write_bytes(b"damaged")
    api.extract(folder, "plain.h5", "skipped.h5", on_error="skip")
    shutil.rmtree(folder)

    neural = dict(components=2, epochs=3, validation=0)
    api.train_svm("wide-features.h5", "svm.h5")
    api.train_knn("discriminative-features.h5", "knn.h5")
    api.train_mlp("blend-features.h5", "mlp.h5", hidden=3, **neural)
    for fusion in "cells", "mean", "paper":
        api.train_attn("plain-features.h5", f"{fusion}.h5", fusion=fusion, dim=2, **neural)
    for name in "svm", "knn", "mlp", "cells", "mean", "paper":
        api.classify(images, f"{name}.h5", f"{name}-preds.h5", attention=name in ("cells", "paper"))

    with (
        patch.object(Path, "glob", lambda *_: []),
        patch.object(training, "MIN_SECONDS_BEFORE_SAVING", 0),
    ):
        api.extract(images, "plain.h5", "unfinished.h5", part_size=5, threads=1)
        api.train_mlp("pca-features.h5", "untrained.h5", hidden=2, **neural)
    for name in "unfinished.h5", "untrained.h5":
        os.remove(name)
    write_index("index.json", sorted(Path().rglob("*.h5")))


if __name__ == "__main__":
    home = Path(__file__).parent / f"v{FORMAT_VERSION}"
    home.mkdir()
    os.chdir(home)
    make()
    make_families(home.resolve())
    make_runs(home.resolve())
    make_tasks(home.resolve())
