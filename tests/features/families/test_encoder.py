"""The Discriminative Encoder and its baselines."""

import json

import numpy as np
import pytest
from PIL import Image
from sklearn.decomposition import PCA
from sklearn.neighbors import KNeighborsClassifier

import hybridnet_cli as api
from hybridnet_cli import HybridNetError
from hybridnet_cli.features.extractor import Extractor
from hybridnet_cli.store import files
from tests.support import SAMPLE, dataset, hybridnet, stripes, write_npz

IMAGES, LABELS = stripes()
PIXELS = IMAGES.reshape(24, -1) / 255
QUICK = dict(layers="32,16,6", epochs=400, learning_rate=0.02, contrast="none")


@pytest.fixture
def source():
    return write_npz("x.npz", IMAGES, LABELS)


def outputs(encoder, source):
    """Return what the stored decoder makes of the stored codes."""
    codes = dataset(api.extract(source, encoder, "codes.h5", force=True), "features")
    with files.open_file(encoder) as file:
        network = Extractor.restore(files.read_parameters(file, "extractor")).blend.families[0]
    return network.reconstruct(codes).reshape(len(codes), -1)


@pytest.mark.parametrize("more", [{}, dict(stack=True), dict(layers="32,6,16")])
def test_images_are_mapped_to_their_class_mean(source, more):
    encoder = api.train_encoder(source, "e.h5", ideal="mean", **QUICK | more)
    means = PIXELS.reshape(3, 8, -1).mean(axis=1)
    assert abs(outputs(encoder, source) - means[LABELS]).mean() < 0.02
    assert dataset("codes.h5", "features").shape == (24, 6)


def test_ideals_are_medoids_or_named_images(source):
    named_ideal = np.tile(np.uint8([0, 255]), (12, 6))
    Image.fromarray(named_ideal).save("a=b.png")
    encoder = api.train_encoder(source, "e.h5", ideal=["medoid", "0=a=b.png", "1=x.npz:9"], **QUICK)
    last_class = PIXELS[16:]
    medoid = last_class[np.square(last_class[:, None] - last_class).sum(axis=(1, 2)).argmin()]
    ideals = np.array([named_ideal.ravel() / 255, PIXELS[9], medoid])
    assert abs(outputs(encoder, source) - ideals[LABELS]).mean() < 0.025


def test_the_autoencoder_mirrors_its_layers_and_needs_no_labels():
    bare = write_npz("bare.npz", IMAGES)
    encoder = api.train_encoder(bare, "e.h5", net="autoencoder", noise=0, **QUICK)
    shapes = [dataset(encoder, f"extractor/decoder/layer{n}/weights").shape for n in (1, 2, 3)]
    assert shapes == [(6, 16), (16, 32), (32, 144)]
    assert np.square(outputs(encoder, bare) - PIXELS).mean() < 0.15 * PIXELS.var(axis=0).mean()


def test_the_linear_baselines(source):
    pixels = api.train_encoder(source, "pixels.h5", net="pixels", contrast="none")
    np.testing.assert_allclose(outputs(pixels, source), PIXELS, atol=1e-6)

    pca = api.train_encoder(source, "pca.h5", net="pca", **QUICK)
    sklearn_pca = PCA(6).fit(PIXELS)
    wanted = sklearn_pca.inverse_transform(sklearn_pca.transform(PIXELS))
    np.testing.assert_allclose(outputs(pca, source), wanted, atol=1e-3)


def test_knn_votes_as_scikit_learn_does():
    encoder = api.train_encoder(SAMPLE / "train", "e.h5", net="pca", layers=12)
    train = api.extract(SAMPLE / "train", encoder, "train.h5")
    test = api.extract(SAMPLE / "test", encoder, "test.h5")
    scores = api.classify(test, api.train_knn(train, "m.h5", k=5)).scores
    sklearn_knn = KNeighborsClassifier(5).fit(dataset(train, "features"), dataset(train, "labels"))
    wanted = sklearn_knn.predict_proba(dataset(test, "features"))
    np.testing.assert_allclose(scores, wanted, atol=1e-3)

    # A tie between two neighbours goes to the nearer one.
    by_two = api.classify(test, api.train_knn(train, "2.h5", k=2)).labels
    by_one = api.classify(test, api.train_knn(train, "1.h5", k=1)).labels
    assert by_two == by_one


@pytest.mark.parametrize("head", ["svm", "attn", "knn", "mlp"])
def test_any_head_goes_with_any_extractor(made, head):
    codes = api.extract(made.folder, api.train_encoder(made.folder, "e.h5", **QUICK), "codes.h5")
    for store in (made.store, codes):
        quick = dict(validation=0) if head in ("attn", "mlp") else {}
        model = getattr(api, f"train_{head}")(store, "m.h5", force=True, **quick)
        assert api.evaluate(made.test, model)["accuracy"] == 1


def test_run_never_learns_from_test_images_given_as_unlabelled(source):
    extra = write_npz("extra.npz", stripes(seed=5)[0])
    fingerprints = []
    for number, unlabelled in enumerate([[], [extra], [extra, source]]):
        settings = QUICK | dict(epochs=30, unlabelled=unlabelled, workdir=str(number))
        api.run(source, net="discriminative", head="knn", train_per_class=2, **settings)
        fingerprints.append(api.info(f"{number}/encoder.h5")["fingerprint"])
    assert fingerprints[0] != fingerprints[1] == fingerprints[2]


def test_the_commands(source):
    flags = "--net=discriminative --head=mlp --size=8x10 --layers=20,5 --hidden=9,7 --epochs=200"
    done = hybridnet("run", source, *flags.split(), "--ideal=medoid", "--patch=3", "--json")
    assert json.loads(done.stdout)["accuracy"] == 1
    assert "--patch has no effect" in done.stderr
    assert dataset("hybridnet-run/model.h5", "head/body/2/weight").shape == (7, 9)
    hybridnet("plot", "mapping", "hybridnet-run/model.h5", source, "--out", "mapping.png")
    assert np.asarray(Image.open("mapping.png")).std() > 20


@pytest.mark.parametrize(
    ("labels", "settings", "message"),
    [
        (None, {}, "y.npz: 24 of its 24 images have no label"),
        (LABELS, dict(ideal="7=y.npz:0"), "y.npz has no class '7'"),
        (LABELS, dict(ideal="0=y.npz"), "--ideal takes one"),
        (LABELS, dict(learning_rate=1000), "diverged.*--learning-rate"),
    ],
)
def test_faults_leave_no_file(tmp_path, labels, settings, message):
    with pytest.raises(HybridNetError, match=message):
        api.train_encoder(write_npz("y.npz", IMAGES, labels), "e.h5", **QUICK | settings)
    assert [path.name for path in tmp_path.iterdir()] == ["y.npz"]


def test_no_validation_score_rests_on_labels_that_the_encoder_saw(made):
    for net, reported in [("discriminative", False), ("pca", True)]:
        model = api.run(made.folder, net=net, layers=4, epochs=2)["model"]
        assert ("validation_accuracy" in api.info(model)["head"]) is reported
