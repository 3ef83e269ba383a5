"""A small model of each further family, for `tests.released.make`."""

import json
import os
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np

import hybridnet_cli as api
from tests.support import stripes, write_npz

VERSION_2_BRANCHES = {
    "covariance": [
        "net=covariance:atoms=4:colours=2:cells=rings:turns=4",
        "net=covariance:atoms=4:colours=2:size=16:cells=quarters:weight=0.5",
    ],
    "colour": ["net=colour:colours=4:cells=grid"],
    "patches": ["net=patches:atoms=4:block=20"],
    "windows": ["net=windows:detectors=8"],
    "resnet": ["net=backbone:model=resnet", "net=backbone:model=resnet:layer=2:pool=covariance"],
    "vit": ["net=backbone:model=vit:pool=token:input=32"],
    "dinov2": ["net=backbone:model=dinov2:cells=grid:input=32"],
    "resnet-windows": ["net=backbone-windows:model=resnet:detectors=8"],
}
BRANCHES = VERSION_2_BRANCHES | {
    "contrast": ["net=contrast", "net=contrast:pool=grid:average=turns:zoom=2"],
    "contrast-windows": ["net=contrast-windows:detectors=8"],
}


def save_tiny_networks(folder):
    """Save a tiny network of each architecture, with random weights."""
    import torch
    import transformers

    layers = dict(num_hidden_layers=1, patch_size=8, hidden_size=8, num_attention_heads=2)
    layers |= dict(image_size=32, initializer_range=0.2)
    stages = dict(embedding_size=4, hidden_sizes=[4, 4, 6, 6], depths=[1] * 4)
    configs = {
        "resnet": transformers.ResNetConfig(layer_type="basic", **stages),
        "vit": transformers.ViTConfig(intermediate_size=8, **layers),
        "dinov2": transformers.Dinov2Config(**layers),
    }
    torch.manual_seed(0)
    for name, config in configs.items():
        transformers.AutoModel.from_config(config).save_pretrained(folder / name)


def write_index(index_name, paths):
    """Write the kind and the fingerprint of each of these files, as JSON."""
    index = {}
    for path in paths:
        facts = api.info(path)
        index[str(path)] = [facts["kind"], facts["fingerprint"]]
    Path(index_name).write_text(json.dumps(index, indent=0) + "\n")


def make_families(home):
    """Write the filters, store, model and predictions of each family into `home`."""
    pixels, labels = stripes(4, (40, 40))
    tints = np.array([[1, 0.8, 0.6], [0.6, 1, 0.8], [0.8, 0.6, 1]])[labels, None, None]
    images = write_npz(home / "tinted.npz", (pixels[..., None] * tints).astype("u1"), labels)
    with TemporaryDirectory() as scratch:
        save_tiny_networks(Path(scratch))
        for name, branches in BRANCHES.items():
            os.chdir(scratch)  # A branch names its network by a relative path.
            api.learn_filters(images, home / f"{name}-filters.h5", branch=branches)
            os.chdir(home)
            store = api.extract(images.name, f"{name}-filters.h5", f"{name}-features.h5")
            model = api.train_svm(store, f"{name}.h5", loss="squares", min_recall="1=0.7")
            api.classify(images.name, model, f"{name}-preds.h5", reject=True)
    file_names = {path.name for name in BRANCHES for path in home.glob(f"{name}*.h5")}
    write_index("families.json", sorted(file_names))
