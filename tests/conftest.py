"""The tests share these fixtures."""

import gc
import shutil
from types import SimpleNamespace

import pytest

import hybridnet_cli as api
from hybridnet_cli.runtime.limits import keep_freed_memory
from tests.support import SMALL, stripes, write_folder, write_idx, write_npz

# The command does the same. Otherwise a fifth of the time goes to page faults and to collecting
# garbage.
keep_freed_memory()
gc.set_threshold(100_000)


@pytest.fixture(scope="session")
def made(tmp_path_factory):
    """The files of one small pipeline, which tests must not change."""
    home = tmp_path_factory.mktemp("made")
    folder = write_folder(home / "train", *stripes())
    test = write_npz(home / "test.npz", *stripes(5, seed=1))
    filters = api.learn_filters(folder, home / "filters.h5", **SMALL)
    store = api.extract(folder, filters, home / "train.h5")
    model = api.train_svm(store, home / "model.h5")
    return SimpleNamespace(folder=folder, test=test, filters=filters, store=store, model=model)


@pytest.fixture(scope="session")
def tiny_models(tmp_path_factory):
    """For each architecture, a folder of random weights, as transformers saves a classifier."""
    pytest.importorskip("safetensors", exc_type=ImportError)  # It does not load under Wine 8.
    import torch
    import transformers

    home = tmp_path_factory.mktemp("models")
    layers = dict(
        num_hidden_layers=2,
        patch_size=32,
        hidden_size=16,
        num_attention_heads=2,
        image_size=64,
        initializer_range=0.2,
    )
    stages = dict(embedding_size=8, hidden_sizes=[8, 12, 16, 24], depths=[1] * 4)
    configs = {
        "resnet": transformers.ResNetConfig(layer_type="basic", **stages),
        "vit": transformers.ViTConfig(intermediate_size=32, **layers),
        "dinov2": transformers.Dinov2Config(**layers),
        "registers": transformers.Dinov2WithRegistersConfig(**layers),
    }
    with torch.random.fork_rng([]):
        torch.manual_seed(0)
        for name, config in configs.items():
            model = transformers.AutoModelForImageClassification.from_config(config)
            shard_size = "100KB" if name == "vit" else "1GB"  # One model comes in several files.
            model.save_pretrained(home / name, max_shard_size=shard_size)
    return {name: home / name for name in configs}


@pytest.fixture(scope="module")
def chromium():
    """The Chromium on the PATH."""
    programs = filter(None, map(shutil.which, ["chromium", "chromium-browser", "google-chrome"]))
    program = next(programs, None)
    if not program:
        pytest.skip("needs Chromium on the PATH, without which .ci/run does not start")
    from playwright.sync_api import sync_playwright

    with sync_playwright() as driver, driver.chromium.launch(executable_path=program) as browser:
        yield browser


@pytest.fixture(autouse=True)
def in_scratch_folder(tmp_path, monkeypatch):
    """Run every test in an empty folder of its own."""
    monkeypatch.chdir(tmp_path)


@pytest.fixture(scope="session")
def large(tmp_path_factory):
    """Images that take long enough to extract that a run can be stopped, and their store."""
    home = tmp_path_factory.mktemp("large")
    pixels, labels = stripes(700, (32, 32))
    images = write_idx(home / "images-idx3-ubyte", pixels)
    write_idx(home / "labels-idx1-ubyte", labels)
    filters = api.learn_filters(images, home / "filters.h5", num_filters="8,4", block=16)
    store = api.extract(images, filters, home / "whole.h5")
    command = "extract", images, "--filters", filters, "--out", "out.h5", "--part-size", 10
    return SimpleNamespace(images=images, filters=filters, store=store, command=command)
