"""Every family and every torch head on a device, held to the results of the CPU's own kernels.

The device is a CUDA GPU if there is one. Otherwise it is `cpu:0`, which takes the same path through
torch. HYBRIDNET_TEST_DEVICE names another.
"""

import os
from dataclasses import fields

import numpy as np
import pytest
import torch

import hybridnet_cli as api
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
    for net in FAMILIES:
        if family_of(net).pretrained:
            yield from (f"{net}:model={{{name}}}" for name in ("resnet", "vit", "dinov2"))
        elif net not in ENCODERS:
            yield net


def torch_heads():
    for head, settings in HEADS.items():
        if "fusion" in {each.name for each in fields(settings)}:
            yield from (pytest.param(head, {"fusion": f}, id=f"{head}-{f}") for f in FUSIONS)
        elif issubclass(settings, NeuralSettings):
            yield pytest.param(head, {}, id=head)


@pytest.fixture(scope="module")
def models(tmp_path_factory):
    """ResNet-18, ViT-Tiny and DINOv2-small with random weights: a GPU picks kernels by size."""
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


def assert_close(ours, wanted):
    assert (ours.shape, ours.dtype) == (wanted.shape, wanted.dtype)
    assert wanted.std(axis=0).any()
    assert abs(ours - wanted.astype(float)).sum() <= 0.001 * abs(wanted).sum(dtype=float)


def assert_extracts_alike(source, filters):
    ours = api.extract(source, filters, "device.h5", device=DEVICE)
    wanted = api.extract(source, filters, "cpu.h5")
    assert_close(dataset(ours, "features"), dataset(wanted, "features"))


@pytest.mark.parametrize(
    ("images", "settings"),
    [(GRAY, {}), (COLOUR, {"augment": AUGMENTS}), (COLOUR, {"augment": "mirror", "reduce": 4})],
    ids=["gray", "augmented", "reduced"],
)
@pytest.mark.parametrize("branch", [*branches(), *VARIANTS])
def test_a_family_gives_the_features_of_the_cpu(branch, images, settings, request):
    if "model" in branch:
        branch, images = branch.format(**request.getfixturevalue("models")), images[::3]
    source = write_npz("x.npz", images)
    filters = api.learn_filters(source, "f.h5", branch=f"net={branch}", device=DEVICE, **settings)
    # A remembered image has an oddness of 0, which leaves only the rounding to compare.
    assert_extracts_alike(write_npz("new.npz", images[:, :, ::-1]), filters)


@pytest.mark.parametrize("preset", ["digits", "faces", "textures", "cifar10", "objects"])
def test_a_preset_gives_the_counts_of_the_cpu(preset):
    source = write_npz("x.npz", sample_images("test")[0][:40])
    assert_extracts_alike(source, api.learn_filters(source, "f.h5", preset=preset, reduce=0))


@pytest.mark.parametrize("normalize", [False, True])
def test_threads_share_the_device(normalize):
    images = stripes(1500)[0]
    net = api.HybridNet(**SMALL, normalize=normalize, threads=4).fit(images)
    wanted = net.transform(images)
    ours = net.set_params(device=DEVICE).transform(images)
    assert net._extractor.device == DEVICE
    assert_close(ours, wanted)
    np.testing.assert_array_equal(net.set_params(threads=1).transform(images), ours)


def test_the_callers_low_precision_is_not_used():
    net = api.HybridNet(normalize=False, device=DEVICE, threads=1).fit(GRAY)
    wanted = net.transform(GRAY)
    with torch.autocast(torch.device(DEVICE).type, torch.bfloat16):
        np.testing.assert_array_equal(net.transform(GRAY), wanted)


@pytest.mark.parametrize("stack", [False, True])
@pytest.mark.parametrize("net", ENCODERS)
def test_an_encoder_learns_as_on_the_cpu(net, stack):
    """Without noise, since each device has random numbers of its own."""
    source = write_npz("x.npz", GRAY, LABELS)
    settings = dict(net=net, layers="12,6", epochs=10, noise=0, stack=stack)
    ours = api.train_encoder(source, "ours.h5", device=DEVICE, **settings)
    assert_extracts_alike(source, ours)
    wanted = api.extract(source, api.train_encoder(source, "wanted.h5", **settings), "codes.h5")
    assert_close(dataset("device.h5", "features"), dataset(wanted, "features"))


def test_an_encoder_with_noise_repeats_itself():
    encoder = api.DiscriminativeEncoder("12,6", epochs=10, device=DEVICE)
    first, second = (encoder.fit_transform(GRAY, LABELS) for _ in range(2))
    np.testing.assert_array_equal(first, second)


@pytest.mark.parametrize(("head", "settings"), list(torch_heads()))
def test_a_head_learns_as_on_the_cpu_and_repeats_itself(head, settings, made):
    train, scores = getattr(api, f"train_{head}"), {}
    for name, device in {"cpu": "cpu", "first": DEVICE, "second": DEVICE}.items():
        model = train(made.store, f"{name}.h5", device=device, **settings)
        scores[name] = api.classify(made.test, model, device=device).scores
    np.testing.assert_array_equal(scores["first"], scores["second"])
    np.testing.assert_array_equal(scores["first"].argmax(axis=1), scores["cpu"].argmax(axis=1))
    assert_close(scores["first"], api.classify(made.test, "first.h5").scores)


def test_run_scores_as_the_cpu_does():
    hybridnet("run", SAMPLE / "train", "--test", SAMPLE / "test", "--device", DEVICE)
    wanted = api.classify(SAMPLE / "test", "hybridnet-run/model.h5")
    scored = np.isin(wanted.ids, dataset("hybridnet-run/preds.h5", "ids"))  # Not the look-alikes.
    assert_close(dataset("hybridnet-run/preds.h5", "scores"), wanted.scores[scored])
