"""On a device, every family and every torch head gives the results of the CPU's own kernels.

The device is a CUDA GPU if there is one. Otherwise it is `cpu:0`, which takes the same path through
torch. HYBRIDNET_TEST_DEVICE names another.
"""

import os
from dataclasses import fields

import numpy as np
import pytest
import torch

import hybridnet_cli as api
from hybridnet_cli.features.accelerated import DeviceExtractor
from hybridnet_cli.features.families.base import family_of
from hybridnet_cli.settings.families import ENCODERS, FAMILIES
from hybridnet_cli.settings.heads import HEADS, NeuralSettings
from hybridnet_cli.settings.network import AUGMENTS
from tests.support import SAMPLE, SMALL, dataset, hybridnet, sample_images, stripes, write_npz

DEVICE = os.environ.get("HYBRIDNET_TEST_DEVICE", "cuda" if torch.cuda.is_available() else "cpu:0")

GRAY, LABELS = stripes(7, (32, 40))
GRAY[::3, :, :14] = 0  # On flat ground, rounding must not set bits.
COLOUR = np.stack([GRAY, GRAY[:, ::-1], 255 - GRAY // 2], axis=-1)
VARIANTS = [
    "hybrid:pyramid=4,2,1:smooth=3",
    "hybrid:block=32:patch=4x3:contrast=local",
    "pcanet:num-filters=3,2,9:atoms=16",
    "tfnet:num-filters=5:pyramid=8:average=mirror",
    "covariance:cells=rings:turns=4",
    "backbone:model={resnet}:pool=covariance:layer=2:turns=4",
    "backbone:model={vit}:pool=token",
    "backbone:model={dinov2}:cells=grid:layer=1",
]
FUSIONS = ["cells", "paper", "mean"]


def branches():
    """Yield a branch of each family. `{resnet}` and the like stand for the paths of `models`."""
    for net in FAMILIES:
        if family_of(net).pretrained:
            for placeholder in ("{resnet}", "{vit}", "{dinov2}"):
                yield f"{net}:model={placeholder}"
        elif net not in ENCODERS:
            yield net


def torch_heads():
    """Yield each head that trains in torch, with its settings."""
    for head, settings in HEADS.items():
        if "fusion" in {field.name for field in fields(settings)}:
            for fusion in FUSIONS:
                yield pytest.param(head, {"fusion": fusion}, id=f"{head}-{fusion}")
        elif issubclass(settings, NeuralSettings):
            yield pytest.param(head, {}, id=head)


@pytest.fixture(scope="module")
def models(tmp_path_factory):
    """ResNet-18, ViT-Tiny and DINOv2-small with random weights: a GPU picks kernels by size."""
    pytest.importorskip("safetensors", exc_type=ImportError)  # It does not load under Wine 8.
    import transformers

    home = tmp_path_factory.mktemp("models")
    stages = dict(layer_type="basic", hidden_sizes=[64, 128, 256, 512], depths=[2] * 4)
    configs = {
        "resnet": transformers.ResNetConfig(**stages),
        "vit": transformers.ViTConfig(
            hidden_size=192, num_attention_heads=3, intermediate_size=768
        ),
        "dinov2": transformers.Dinov2Config(hidden_size=384, num_attention_heads=6, image_size=518),
    }
    with torch.random.fork_rng([]):
        torch.manual_seed(0)
        for name, config in configs.items():
            transformers.AutoModel.from_config(config).save_pretrained(home / name)
    return {name: home / name for name in configs}


def assert_close(actual, expected):
    """Check that two arrays agree within 0.1% overall, and that the images differ at all."""
    assert (actual.shape, actual.dtype) == (expected.shape, expected.dtype)
    assert expected.std(axis=0).any()
    assert abs(actual - expected.astype(float)).sum() <= 0.001 * abs(expected).sum(dtype=float)


def assert_extracts_alike(source, filters):
    actual = api.extract(source, filters, "device.h5", device=DEVICE)
    expected = api.extract(source, filters, "cpu.h5")
    assert_close(dataset(actual, "features"), dataset(expected, "features"))


@pytest.mark.parametrize(
    ("images", "settings"),
    [(GRAY, {}), (COLOUR, {"augment": AUGMENTS}), (COLOUR, {"augment": "mirror", "reduce": 4})],
    ids=["gray", "augmented", "reduced"],
)
@pytest.mark.parametrize("branch", [*branches(), *VARIANTS])
def test_a_family_gives_the_features_of_the_cpu(branch, images, settings, request):
    if "model" in branch:
        branch = branch.format(**request.getfixturevalue("models"))
        images = images[::3]
    source = write_npz("x.npz", images)
    filters = api.learn_filters(source, "f.h5", branch=f"net={branch}", device=DEVICE, **settings)
    # A training image has an anomaly score of 0, which would leave only the rounding to compare.
    assert_extracts_alike(write_npz("new.npz", images[:, :, ::-1]), filters)


@pytest.mark.parametrize("preset", ["digits", "faces", "textures", "cifar10", "objects"])
def test_a_preset_gives_the_counts_of_the_cpu(preset):
    source = write_npz("x.npz", sample_images("test")[0][:40])
    filters = api.learn_filters(source, "f.h5", preset=preset, reduce=0)
    assert_extracts_alike(source, filters)


@pytest.mark.parametrize("normalize", [False, True])
def test_threads_share_the_device(normalize, monkeypatch):
    images = stripes(1500)[0]
    net = api.HybridNet(**SMALL, normalize=normalize, threads=4).fit(images)
    expected = net.transform(images)

    devices_used = set()
    transform = DeviceExtractor.transform

    def recording(extractor, *arguments):
        devices_used.add(extractor.device)
        return transform(extractor, *arguments)

    monkeypatch.setattr(DeviceExtractor, "transform", recording)
    actual = net.set_params(device=DEVICE).transform(images)
    assert devices_used == {torch.device(DEVICE)}
    assert_close(actual, expected)
    np.testing.assert_array_equal(net.set_params(threads=1).transform(images), actual)


def test_the_callers_low_precision_is_not_used():
    net = api.HybridNet(normalize=False, device=DEVICE, threads=1).fit(GRAY)
    expected = net.transform(GRAY)
    with torch.autocast(torch.device(DEVICE).type, torch.bfloat16):
        np.testing.assert_array_equal(net.transform(GRAY), expected)


@pytest.mark.parametrize("stack", [False, True])
@pytest.mark.parametrize("net", ENCODERS)
def test_an_encoder_learns_as_on_the_cpu(net, stack):
    """It trains without noise, since each device has random numbers of its own."""
    source = write_npz("x.npz", GRAY, LABELS)
    settings = dict(net=net, layers="12,6", epochs=10, noise=0, stack=stack)
    encoder = api.train_encoder(source, "device-encoder.h5", device=DEVICE, **settings)
    assert_extracts_alike(source, encoder)
    cpu_encoder = api.train_encoder(source, "cpu-encoder.h5", **settings)
    expected = api.extract(source, cpu_encoder, "codes.h5")
    assert_close(dataset("device.h5", "features"), dataset(expected, "features"))


def test_an_encoder_with_noise_repeats_itself():
    encoder = api.DiscriminativeEncoder("12,6", epochs=10, device=DEVICE)
    first = encoder.fit_transform(GRAY, LABELS)
    second = encoder.fit_transform(GRAY, LABELS)
    np.testing.assert_array_equal(first, second)


@pytest.mark.parametrize(("head", "settings"), list(torch_heads()))
def test_a_head_learns_as_on_the_cpu_and_repeats_itself(head, settings, made):
    train = getattr(api, f"train_{head}")
    scores = {}
    for name, device in {"cpu": "cpu", "first": DEVICE, "second": DEVICE}.items():
        model = train(made.store, f"{name}.h5", device=device, **settings)
        scores[name] = api.classify(made.test, model, device=device).scores
    np.testing.assert_array_equal(scores["first"], scores["second"])
    np.testing.assert_array_equal(scores["first"].argmax(axis=1), scores["cpu"].argmax(axis=1))
    assert_close(scores["first"], api.classify(made.test, "first.h5").scores)


@pytest.mark.slow
def test_run_scores_as_the_cpu_does():
    hybridnet("run", SAMPLE / "train", "--test", SAMPLE / "test", "--device", DEVICE)
    expected = api.classify(SAMPLE / "test", "hybridnet-run/model.h5")
    # Near-duplicates of the training images are not scored.
    is_scored = np.isin(expected.ids, dataset("hybridnet-run/preds.h5", "ids"))
    assert_close(dataset("hybridnet-run/preds.h5", "scores"), expected.scores[is_scored])
