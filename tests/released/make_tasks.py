"""A small model of numbers, of tags and of objects, for `tests.released.make`."""

import os
import shutil
from tempfile import TemporaryDirectory
from unittest.mock import patch

import hybridnet_cli as api
from hybridnet_cli.learn.objects import network
from tests.objects.support import save_fields, write_voc
from tests.support import write_npz
from tests.tasks.support import discs, marked

# By each model's name, the new images whose predictions are kept beside it.
NEW_IMAGES = {"numbers": "new.npz", "tags": "new.npz", "objects": "f20.png"}


def make_tasks(home):
    """Fill the folder `tasks` of `home`."""
    folder = home / "tasks"
    folder.mkdir()
    with TemporaryDirectory() as scratch, patch.object(network, "HIDDEN_UNITS", 8):
        os.chdir(scratch)
        write_voc("objects", save_fields("objects", range(6)))
        sources = {
            "numbers": write_npz("numbers.npz", *discs(30)),
            "tags": write_npz("tags.npz", *marked(30)),
            "objects": "objects",
        }
        for name, source in sources.items():
            scores = api.run(source, workdir=f"{name}-run", net="contrast", effort=2, holdout=0)
            shutil.copy(scores["model"], folder / f"{name}.h5")
        os.chdir(folder)

    write_npz("new.npz", discs(4, seed=1)[0])
    save_fields(".", [20])
    for name, images in NEW_IMAGES.items():
        api.classify(images, f"{name}.h5", f"{name}.csv", reject=False)
