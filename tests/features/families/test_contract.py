"""What every registered family must do, and what a new one gets for it."""

import numpy as np
import pytest
import torch

import hybridnet_cli as api
from hybridnet_cli.settings.families import ENCODERS, FAMILIES
from tests.support import dataset, stripes, write_npz

GRAY, LABELS = stripes(7, (16, 20))
PLAIN_NETS = [net for net in FAMILIES if "backbone" not in net and net != "oddness"]
VARIANTS = [
    "covariance:cells=rings:turns=4",
    "covariance:cells=quarters:zoom=2",
    "tfnet:block=8:average=turns",
    "patches:atoms=8:average=mirror",
    *(f"contrast:pool={pool}" for pool in ("centre", "grid", "ranked")),
    "backbone:model={resnet}:pool=covariance:layer=2:turns=4",
    "backbone:model={vit}:pool=token",
    "backbone-windows:model={vit}:detectors=9",
    "backbone:model={dinov2}:cells=grid:layer=1",
]
COLOUR = np.stack([GRAY, GRAY[:, ::-1], 255 - GRAY // 2], axis=-1)


@pytest.fixture(autouse=True)
def one_more_family(monkeypatch):
    home = FAMILIES.get("brightness", "tests.features.families.brightness:Brightness")
    monkeypatch.setitem(FAMILIES, "brightness", home)


@pytest.mark.parametrize("images", [GRAY, COLOUR], ids=["gray", "colour"])
@pytest.mark.parametrize("net", [*PLAIN_NETS, "brightness", *VARIANTS])
def test_every_family_keeps_the_contract(net, images, tiny_models):
    if net in ENCODERS:
        estimator = api.DiscriminativeEncoder("9,4", net=net, epochs=2)
    else:
        estimator = api.HybridNet(branch=f"net={net}".format(**tiny_models), normalize=False)
    features = estimator.set_params(threads=1).fit(images, LABELS).transform(images)
    assert features.shape == (len(images), len(set(estimator.get_feature_names_out())))
    assert features.std(axis=0).any()

    # It saves and restores.
    saved = api.info(estimator.save("saved.h5"), verify=True)
    restored = api.load("saved.h5")
    if net not in ENCODERS:
        restored.set_params(normalize=False)
    np.testing.assert_array_equal(restored.transform(images), features, strict=True)
    assert api.info(restored.save("again.h5"), verify=True) == saved

    # Batches and threads make no difference.
    parts = [estimator.transform(part) for part in np.split(images, [1, 4, 19])]
    np.testing.assert_array_equal(np.concatenate(parts), features)
    many = np.concatenate([images] * 10)
    threaded = estimator.set_params(threads=3).fit(images, LABELS).transform(many)
    np.testing.assert_array_equal(threaded[-len(images) :], features)

    # Its torch module agrees with `pool`.
    extractor = restored._extractor
    [family] = extractor.blend.families
    if net not in ENCODERS:
        assert family.views == family.views_of(family.branch)
    pixels = extractor.preprocessing.apply(images.reshape(*GRAY.shape, -1) / np.float32(255))
    module = family.module()
    assert isinstance(module, torch.nn.Module)
    views = module(torch.from_numpy(family.branch.prepare(pixels)))
    assert [view.shape[1] for view in views] == [view.size for view in family.views]
    assert abs(torch.cat(views, dim=1).numpy() - features).sum() <= 0.001 * abs(features).sum()


@pytest.mark.parametrize("net", ["tfnet:num-filters=2,3", "covariance", "contrast:pool=grid"])
def test_an_averaged_view_is_the_sum_over_the_copies(net):
    square = np.ascontiguousarray(COLOUR[:, :, :16])
    plain = api.HybridNet(branch=f"net={net}", normalize=False).fit(square)
    mirrored = square[:, :, ::-1]
    for average, turns in [("mirror", [0]), ("turns", range(4))]:
        copies = [np.rot90(square, turn, (1, 2)) for turn in turns]
        copies += [np.rot90(mirrored, turn, (1, 2)) for turn in turns]
        averaged = api.HybridNet(branch=f"net={net}:average={average}", normalize=False)
        wanted = sum(plain.transform(copy).astype(int) for copy in copies)
        np.testing.assert_array_equal(averaged.fit_transform(square), wanted)


def test_a_zoomed_view_sees_only_the_centre():
    framed = GRAY.copy()
    framed[:, :4] = 0
    framed[:, :, -5:] = 255
    zoomed = api.HybridNet(branch="zoom=2:num-filters=2,3").fit(GRAY)
    np.testing.assert_array_equal(zoomed.transform(framed), zoomed.transform(GRAY))


def test_the_contrast_view_tells_contrast_and_ignores_exposure():
    images = GRAY / np.float32(255)
    view = api.HybridNet(branch="net=contrast", normalize=False).fit(images)
    counts = view.transform(images).astype(int)
    assert abs(view.transform(0.4 * images) - counts).max() <= 1
    assert abs(view.transform(0.4 * images + 0.3) - counts).mean() > 50


@pytest.mark.parametrize("reduce", [0, 3])
@pytest.mark.parametrize("head", ["svm", "attn", "knn", "mlp"])
def test_real_and_counted_views_share_a_row_and_every_head(head, reduce):
    source = write_npz("x.npz", GRAY, LABELS)
    both = ["num-filters=3,4:block=8:weight=2", "net=brightness:weight=0.5"]
    quick = dict(validation=0, components=8) if head in ("attn", "mlp") else {}
    scores = api.run(
        source,
        source,
        groups="none",
        branch=both,
        head=head,
        reduce=reduce,
        augment="shift",
        **quick,
    )
    assert scores["accuracy"] == 1

    on_torch = api.extract(source, scores["model"], "torch.h5", device="cpu:0")
    stored = dataset("hybridnet-run/train.h5", "features")
    assert abs(dataset(on_torch, "features") - stored).sum() <= 0.002 * abs(stored).sum()

    if head == "svm" and not reduce:
        features = api.FeatureStore("hybridnet-run/train.h5")[:].reshape(21, 5, -1)
        np.testing.assert_allclose(np.square(features[..., :-4]).sum(axis=2), 2 * 2**2, rtol=1e-5)
        np.testing.assert_allclose(features[..., -4:], stored.reshape(21, 5, -1)[..., -4:] / 2)
        weights = dataset(scores["model"], "head/weights")
        bias = dataset(scores["model"], "head/bias")
        wanted = (features @ weights.T + bias).mean(axis=1)
        np.testing.assert_allclose(api.classify(source, scores["model"]).scores, wanted, atol=1e-4)
