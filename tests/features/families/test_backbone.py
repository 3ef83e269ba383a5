"""Pretrained networks: their views, their files, and the ways in which getting one can fail."""

import json
import os
import shutil
import socket
import subprocess
import sys
import tomllib
from pathlib import Path
from unittest.mock import MagicMock

import h5py
import numpy as np
import pytest
import torch
import transformers
from huggingface_hub import errors

import hybridnet_cli as api
from hybridnet_cli import HybridNetError
from hybridnet_cli.features.families.backbone import hub, weights
from hybridnet_cli.features.families.backbone.onnx_network import OnnxNetwork
from tests.support import (
    RELEASED,
    SAMPLE,
    SMALL,
    assert_same_store,
    dataset,
    hybridnet,
    hybridnet_process,
    sample_images,
    stripes,
    write_npz,
)

# It does not load under Wine 8.
safetensors = pytest.importorskip("safetensors.torch", exc_type=ImportError)


@pytest.fixture
def resnet(tiny_models):
    return shutil.copytree(tiny_models["resnet"], Path("my: net"))


def stored_configs(path):
    """Return the name of each pretrained network's config in a file."""
    names = []
    with h5py.File(path) as file:
        file.visit(names.append)
    return [name for name in names if name.endswith("pretrained/config")]


def edit_config(folder, **changes):
    path = folder / "config.json"
    path.write_text(json.dumps(json.loads(path.read_text()) | changes))


IMAGENET = [0.485, 0.456, 0.406], [0.229, 0.224, 0.225]


@pytest.mark.parametrize(
    ("kind", "config", "preprocessor", "mean", "deviation"),
    [
        ("resnet", {}, {}, *IMAGENET),
        ("resnet", {}, {"do_normalize": False, "image_mean": [0.5] * 3}, 0, 1),
        ("vit", {}, {}, 0.5, 0.5),
        ("vit", {"patch_size": [32, 32], "image_size": [64, 64]}, {"image_std": 0.1}, 0.5, 0.1),
        ("dinov2", {"return_dict": False}, {}, *IMAGENET),
        ("registers", {}, {}, *IMAGENET),
    ],
)
def test_the_view_is_what_transformers_computes(
    tiny_models, kind, config, preprocessor, mean, deviation
):
    side = 128 if kind == "resnet" else 224
    images = np.random.default_rng(0).random((2, side, side, 3), "f4")
    pixels = (images - np.float32(mean)) / np.float32(deviation)

    model = transformers.AutoModel.from_pretrained(tiny_models[kind])
    options = {"interpolate_pos_encoding": True} if kind == "vit" else {}
    last = model(torch.tensor(pixels).permute(0, 3, 1, 2), **options).last_hidden_state.detach()
    if kind == "resnet":
        branch = "net=backbone:model=net"
        wanted = last.mean((2, 3))
    else:
        branch = "net=backbone:model=net:pool=token"
        wanted = torch.cat([last[:, 0], last[:, -7 * 7 :].mean(1)], 1)

    folder = shutil.copytree(tiny_models[kind], Path("net"))
    edit_config(folder, **config)
    (folder / "preprocessor_config.json").write_text(json.dumps(preprocessor))
    counts = api.HybridNet(branch=branch, size=side, normalize=False).fit_transform(images)

    positive, negative = np.split(counts / counts.max(axis=1, keepdims=True), 2, axis=1)
    scaled_wanted = wanted / wanted.abs().amax(1, keepdim=True)
    np.testing.assert_allclose(positive - negative, scaled_wanted, atol=0.005)


TINY = dict(hidden_size=12, num_hidden_layers=2, num_attention_heads=3, patch_size=8, image_size=40)
STAGES = dict(embedding_size=8, hidden_sizes=[16, 24], depths=[2, 2])


@pytest.mark.parametrize(
    "config",
    [
        transformers.ResNetConfig(**STAGES, layer_type="basic", hidden_act="silu"),
        transformers.ResNetConfig(**STAGES, downsample_in_first_stage=True, num_channels=1),
        transformers.ResNetConfig(**STAGES, downsample_in_bottleneck=True, hidden_act="leaky_relu"),
        transformers.ViTConfig(**TINY, intermediate_size=8, qkv_bias=False, hidden_act="gelu_new"),
        transformers.Dinov2Config(**TINY, hidden_act="quick_gelu"),
        transformers.Dinov2Config(**TINY, use_swiglu_ffn=True),
        transformers.Dinov2WithRegistersConfig(**TINY, hidden_act="mish"),
    ],
)
def test_every_layer_in_both_back_ends_is_that_of_transformers(config):
    torch.manual_seed(0)
    model = transformers.AutoModel.from_config(config).eval().requires_grad_(False)
    for name, values in model.state_dict().items():
        if values.is_floating_point():
            offset = 3 if "_var" in name else 0  # A variance must be positive.
            values.copy_(0.3 * torch.randn(values.shape).bfloat16().float() + offset)
    model.bfloat16().save_pretrained("net")
    Path("net/preprocessor_config.json").write_text('{"do_normalize": false}')

    images = np.random.default_rng(0).random((2, 3, 24, 56), "f4")
    options = {"interpolate_pos_encoding": True} if config.model_type == "vit" else {}
    pixels = torch.tensor(images[:, : config.num_channels])
    states = model.float()(pixels, output_hidden_states=True, **options).hidden_states[1:]

    net = api.HybridNet(branch="net=backbone:model=net").fit(images)
    [family] = net._extractor.blend.families
    in_torch = family.torch_constants()["network"].layers(torch.tensor(images))
    for layers in family.network.layers(images), in_torch:
        for (maps, token), state in zip(layers, states, strict=True):
            if token is None:
                wanted = state.permute(0, 2, 3, 1)
            else:
                np.testing.assert_allclose(token, model.layernorm(state)[:, 0], atol=1e-4)
                wanted = model.layernorm(state)[:, -21:].unflatten(1, (3, 7))
            np.testing.assert_allclose(maps, wanted, atol=1e-4, rtol=1e-4)


@pytest.mark.parametrize(
    "model_class", [transformers.AutoModel, transformers.AutoModelForImageClassification]
)
@pytest.mark.parametrize(
    "config",
    [
        transformers.ViTConfig(**TINY, intermediate_size=8),
        transformers.Dinov2Config(**TINY),
        transformers.Dinov2WithRegistersConfig(**TINY, use_swiglu_ffn=True),
    ],
)
def test_weights_are_read_in_both_formats_of_transformers(config, model_class):
    model = model_class.from_config(config)
    model.save_pretrained("original")
    model.save_pretrained("renamed", save_original_format=False)
    np.testing.assert_equal(hub.Checkpoint("renamed").arrays(), hub.Checkpoint("original").arrays())


@pytest.mark.parametrize(
    ("config_class", "patch"), [(transformers.Dinov2Config, 14), (transformers.ViTConfig, 16)]
)
def test_a_config_with_no_patch_size_has_that_of_its_architecture(config_class, patch):
    config = config_class(hidden_size=12, num_hidden_layers=1, num_attention_heads=3)
    assert config.patch_size == patch
    transformers.AutoModel.from_config(config).save_pretrained("net")
    saved = json.loads(Path("net/config.json").read_text())
    del saved["patch_size"]
    Path("net/config.json").write_text(json.dumps(saved))

    images, _ = stripes(1)
    one_patch = api.HybridNet(branch=f"net=backbone:model=net:input={patch}")
    assert one_patch.fit_transform(images).shape == (3, 2 * 12)
    with pytest.raises(HybridNetError, match=f"at least {patch}x{patch}"):
        api.HybridNet(branch=f"net=backbone:model=net:input={patch - 1}").fit(images)


def test_a_backbone_needs_neither_torch_nor_transformers(made, tiny_models):
    program = f"""import sys, hybridnet_cli as api
api.run({str(made.folder)!r}, pretrained={str(tiny_models["dinov2"])!r}, effort=1)
print(len(api.classify({str(made.folder)!r}, "hybridnet-run/model.h5").ids))
print({{"torch", "transformers"}} & set(sys.modules))"""
    assert subprocess.check_output([sys.executable, "-c", program], text=True) == "24\nset()\n"


def test_a_model_or_a_store_needs_no_other_file(made, resnet):
    scores = api.run(made.folder, made.test, pretrained=resnet, augment="mirror", **SMALL)
    assert scores["about"]["pretrained"] == "my: net"
    assert len(stored_configs(scores["model"])) == 1  # though two branches use it
    wanted = dataset("hybridnet-run/preds.h5", "scores")

    shutil.rmtree(resnet)
    store = Path("hybridnet-run/train.h5").rename("train.h5")
    model = Path("hybridnet-run/model.h5").rename("model.h5")
    shutil.rmtree("hybridnet-run")
    np.testing.assert_allclose(api.classify(made.test, model).scores, wanted, atol=1e-6)
    model.unlink()
    assert api.info(api.train_knn(store, "knn.h5"), verify=True)


def test_shards_merge_and_a_store_elsewhere_stands_alone(made, resnet):
    filters = api.learn_filters(made.folder, "f.h5", pretrained=resnet, **SMALL)
    shards = [api.extract(made.folder, filters, f"{n}.h5", shard=f"{n}/2") for n in range(2)]
    Path("elsewhere").mkdir()
    merged = api.merge(shards, "elsewhere/all.h5")
    assert_same_store(merged, api.extract(made.folder, filters, "all.h5", threads=1))

    counts = dataset(merged, "features").astype(int)
    on_torch = api.extract(made.folder, filters, "torch.h5", device="cpu:0")
    assert abs(counts - dataset(on_torch, "features")).sum() <= 0.001 * counts.sum()

    filters.unlink()
    assert api.info(api.train_svm(merged, "m.h5"), verify=True)


def test_a_run_passes_each_image_through_the_backbone_once(made, tiny_models, monkeypatch):
    batch_sizes = []
    real_layers = OnnxNetwork.layers

    def counting_layers(network, images):
        batch_sizes.append(len(images))
        return real_layers(network, images)

    monkeypatch.setattr(OnnxNetwork, "layers", counting_layers)
    monkeypatch.setattr("hybridnet_cli.learn.weighing.MIN_SHARE", 0)
    scores = api.run(made.folder, pretrained=tiny_models["dinov2"], effort=1, augment="shift")
    assert scores["about"]["pretrained"] == str(tiny_models["dinov2"])
    assert sum(batch_sizes) == 24


def test_changed_weights_make_the_filters_anew(made, resnet):
    first = api.info(api.run(made.folder, made.test, pretrained=resnet, **SMALL)["model"])
    path = resnet / "model.safetensors"
    safetensors.save_file(
        {name: 2 * values for name, values in safetensors.load_file(path).items()}, path
    )
    second = api.info(api.run(made.folder, made.test, pretrained=resnet, **SMALL)["model"])
    assert first["fingerprint"] != second["fingerprint"]


@pytest.mark.parametrize(
    "change", [lambda x: x * 255.0, lambda x: x * 4000.0 - 1000, lambda x: x / 16]
)
def test_pixels_on_any_scale_reach_the_backbone_alike(tiny_models, change):
    images = (stripes()[0] > 128).astype("f4")
    net = api.HybridNet(branch=f"net=backbone:model={tiny_models['resnet']}:cells=grid")
    cosines = (net.fit_transform(images) * net.fit_transform(change(images))).sum(axis=1)
    assert cosines.min() > 0.999


def drop_most_weights(folder):
    path = folder / "model.safetensors"
    first_eight = list(safetensors.load_file(path).items())[:8]
    safetensors.save_file(dict(first_eight), path)


@pytest.mark.parametrize(
    ("spoil", "message"),
    [
        (lambda f: edit_config(f, model_type="convnext"), "its architecture is convnext"),
        (lambda f: (f / "config.json").unlink(), "no config.json"),
        (lambda f: (f / "config.json").write_text("{"), "config.json cannot be read"),
        (
            lambda f: (f / "model.safetensors").rename(f / "pytorch_model.bin"),
            "no model.safetensors",
        ),
        (lambda f: (f / "model.safetensors").write_text("cut"), "safetensors cannot be read"),
        (lambda f: edit_config(f, hidden_sizes=[5, 5, 5, 5]), "do not fit its config"),
        (lambda f: edit_config(f, num_channels=13), "it takes 13 channels"),
        (lambda f: edit_config(f, model_type="vit", patch_size=[8, 16]), "patch_size.*square"),
        (lambda f: edit_config(f, model_type="vit", image_size=[64, 96]), "image_size.*square"),
        (drop_most_weights, "its weights lack"),
    ],
)
def test_an_unusable_model_is_refused_by_name(made, resnet, spoil, message):
    spoil(resnet)
    with pytest.raises(HybridNetError, match=f"my: net.*{message}"):
        api.run(made.folder, pretrained=resnet, effort=1)


@pytest.mark.parametrize(
    "changes", [{"patch_size": 16}, {"num_attention_heads": 0}, {"layer_norm_eps": None}]
)
def test_a_transformer_that_contradicts_its_config_is_refused(made, tiny_models, changes):
    edit_config(shutil.copytree(tiny_models["dinov2"], Path("net")), **changes)
    with pytest.raises(HybridNetError, match=r"^net: its weights do not fit its config"):
        api.run(made.folder, branch="net=backbone:model=net")


def test_a_weight_of_the_wrong_shape_is_told_as_a_mismatch(made, tiny_models):
    path = shutil.copytree(tiny_models["dinov2"], Path("net")) / "model.safetensors"
    name = "dinov2.encoder.layer.0.mlp.fc2.weight"
    safetensors.save_file(safetensors.load_file(path) | {name: torch.ones(16, 5)}, path)
    with pytest.raises(HybridNetError, match=r"^net: its weights do not fit its config"):
        api.run(made.folder, branch="net=backbone:model=net")


@pytest.mark.parametrize("kind", ["resnet", "registers"])
@pytest.mark.parametrize(
    ("error", "message"),
    [
        (Exception("Unsupported model IR version"), "could not run its layer 1 (Unsupported model"),
        (Exception("Status Message: std::bad_alloc"), "out of memory"),
        (MemoryError(), "out of memory"),
    ],
)
def test_a_failure_of_onnxruntime_is_not_blamed_on_the_weights(
    made, tiny_models, monkeypatch, kind, error, message
):
    monkeypatch.setattr("onnxruntime.InferenceSession.run", MagicMock(side_effect=error))
    branch = f"--branch=net=backbone:model={tiny_models[kind]}"
    said = hybridnet("run", made.folder, branch, status=1).stderr
    assert message in said
    assert "do not fit" not in said


def test_a_models_own_code_is_never_run(made, resnet):
    (resnet / "own.py").write_text("open('ran', 'w')")
    edit_config(resnet, auto_map={"AutoModel": "own.Model", "AutoConfig": "own.Config"})
    api.run(made.folder, made.test, pretrained=resnet, **SMALL)
    assert not Path("ran").exists()


@pytest.mark.parametrize("key", ["attn_implementation", "_attn_implementation"])
def test_a_model_file_cannot_ask_for_code(made, tiny_models, monkeypatch, key):
    """The file is written with the keys in its config, so its fingerprints are right."""
    folder = shutil.copytree(tiny_models["vit"], Path("net"))
    Path("own.py").write_text("open('ran', 'w')")
    asking = {key: "someone/kernel", "auto_map": {"AutoModel": "own.Model"}}
    edit_config(folder, **asking, quantization_config={"quant_method": "mxfp4"})

    reached = []
    monkeypatch.setattr(socket, "getaddrinfo", lambda *to, **_: reached.append(to) or [])
    monkeypatch.setattr(socket.socket, "connect", lambda _, to: reached.append(to))
    with monkeypatch.context() as writing:
        writing.setattr(hub, "architecture_keys", dict)
        model = api.run(made.folder, branch="net=backbone:model=net")["model"]
    assert b"someone/kernel" in dataset(model, *stored_configs(model)).tobytes()
    weights._networks.clear()
    assert len(api.classify(made.test, model).scores)
    assert not reached
    assert not Path("ran").exists()


@pytest.mark.parametrize("way", ["link", "storage", "virtual"])
def test_a_model_file_cannot_point_to_another_file(made, way):
    other = shutil.copy(RELEASED / "v2/svm.h5", "other.h5")
    with h5py.File(shutil.copy(other, "model.h5"), "r+") as file:
        if way == "link":
            del file["head"]
            file["head"] = h5py.ExternalLink(other, "head")
        elif way == "storage":
            file.create_dataset("head/more", (4,), "u1", external=[(other, 0, 4)])
        else:
            layout = h5py.VirtualLayout((4,), "u1")
            layout[:] = h5py.VirtualSource(other, "more", (4,))
            file.create_virtual_dataset("head/more", layout)
    with pytest.raises(HybridNetError, match=r"model\.h5.*head.* points to another file"):
        api.classify(made.test, "model.h5")


@pytest.fixture
def failing_hub(monkeypatch):
    """A cache for the model a/b, and a hub that raises an error and notes what it was asked."""
    asked = []
    snapshot = Path("cache/models--a--b/snapshots", "c" * 40)
    snapshot.mkdir(parents=True)
    Path("cache/models--a--b/refs").mkdir()
    Path("cache/models--a--b/refs/main").write_text(snapshot.name)
    monkeypatch.setattr("huggingface_hub.constants.HF_HUB_CACHE", str(Path("cache").resolve()))

    def fail_with(error):
        def refuse(model, name, revision):
            asked.append((name, revision))
            raise error

        monkeypatch.setattr("huggingface_hub.hf_hub_download", refuse)
        return snapshot, asked

    yield fail_with
    hub.download.cache_clear()


@pytest.mark.parametrize(
    ("error", "message"),
    [
        (Exception("peer closed connection"), "cannot be fetched.*peer closed connection"),
        (errors.LocalEntryNotFoundError("offline"), "hf download a/b"),
        (errors.GatedRepoError("403", response=MagicMock()), "gated.*hf auth login"),
        (errors.RepositoryNotFoundError("404", response=MagicMock()), "no such public model"),
    ],
)
def test_a_failed_download_is_told_by_its_cause(made, resnet, failing_hub, error, message):
    snapshot, _ = failing_hub(error)
    shutil.copy(resnet / "config.json", snapshot)
    with pytest.raises(HybridNetError, match=f"--pretrained a/b: .*{message}"):
        api.learn_filters(made.folder, "f.h5", branch="net=backbone:model=a/b")


@pytest.mark.parametrize("kind", ["resnet", "vit"])
def test_cached_weights_need_no_network(made, tiny_models, failing_hub, kind):
    snapshot, asked = failing_hub(errors.LocalEntryNotFoundError("offline"))
    shutil.copytree(tiny_models[kind], snapshot, dirs_exist_ok=True)
    api.learn_filters(made.folder, "f.h5", branch="net=backbone:model=a/b")
    assert asked.count(("preprocessor_config.json", snapshot.name)) == 1


@pytest.mark.parametrize("is_cached", [False, True])
def test_a_normalisation_that_is_assumed_gets_a_warning(made, resnet, failing_hub, is_cached):
    snapshot, _ = failing_hub(errors.LocalEntryNotFoundError("offline"))
    shutil.copytree(resnet, snapshot, dirs_exist_ok=True)
    if is_cached:
        (snapshot / "preprocessor_config.json").write_text('{"image_mean": 0.5, "image_std": 0.5}')
    words = "learn-filters", made.folder, "--out=f.h5", "--branch=net=backbone:model=a/b"
    warnings = hybridnet("--quiet", *words).stderr
    assert warnings.count("a/b: its preprocessor_config.json is missing") == (not is_cached)
    assert ("[0.485, 0.456, 0.406]" in warnings) == (not is_cached)


@pytest.mark.slow
def test_with_no_network_the_message_says_what_to_do(made):
    with socket.socket() as closed:  # Bound, but it accepts nothing.
        closed.bind(("127.0.0.1", 0))
        host, port = closed.getsockname()
        env = {name: value for name, value in os.environ.items() if not name.startswith("HF_")}
        env |= {"HF_HOME": "hub", "HF_ENDPOINT": f"http://{host}:{port}"}
        done = hybridnet_process("run", made.folder, "--pretrained=resnet18", status=1, env=env)
    assert "hf download microsoft/resnet-18" in done.stderr


def test_a_poor_result_suggests_the_flag(tiny_models):
    images, labels = stripes()
    source = write_npz("x.npz", images, np.random.default_rng(0).permutation(labels))
    assert "--pretrained dinov2-small" in hybridnet("run", source, "--effort=1").stdout
    with_flag = hybridnet("run", source, "--effort=1", "--pretrained", tiny_models["resnet"])
    assert "--pretrained" not in with_flag.stdout


@pytest.mark.slow
def test_the_real_resnet_18_knows_clothes():
    try:
        api.tune(SAMPLE / "train", "t.toml", pretrained="resnet18", effort=1, limit=30)
    except HybridNetError as error:
        if "cannot be fetched" not in str(error):
            raise
        pytest.skip("needs microsoft/resnet-18 from the Hugging Face hub")
    branches = tomllib.loads(Path("t.toml").read_text())["branch"]
    assert any("model=resnet18" in branch for branch in branches)

    train, labels = sample_images("train")
    test, truth = sample_images("test")
    net = api.HybridNet(branch="net=backbone:model=resnet18:layer=3:cells=grid").fit(train)
    nearest = (net.transform(test[::2]) @ net.transform(train[::2]).T).argmax(axis=1)
    assert np.mean(labels[::2][nearest] == truth[::2]) > 0.6


@pytest.mark.parametrize(("factor", "dtype"), [(1, "float16"), (1e-4, "float32"), (1e7, "float32")])
def test_a_matrix_is_stored_in_half_precision_if_its_values_allow(factor, dtype):
    model = transformers.AutoModel.from_config(transformers.ResNetConfig(**STAGES))
    name = "embedder.embedder.convolution.weight"
    original = model.state_dict()[name].mul_(factor).numpy()
    model.save_pretrained("net")

    filters = api.learn_filters(SAMPLE / "test/bag", "f.h5", branch="net=backbone:model=net")

    stored = dataset(filters, f"extractor/backbone/pretrained/weights/{name}")
    assert stored.dtype == dtype
    np.testing.assert_allclose(stored, original, atol=5e-4 * abs(original).max())
