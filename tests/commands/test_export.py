"""The exported graph, run by onnxruntime alone, against `classify`."""

import json
import re
from pathlib import Path

import numpy as np
import onnxruntime
import pytest
import torch
from PIL import Image
from scipy.special import softmax

import hybridnet_cli as api
from hybridnet_cli.data.contrast import CONTRASTS
from hybridnet_cli.data.preprocessing import Preprocessing
from hybridnet_cli.data.resampling import resampling_matrix, resampling_tensor
from hybridnet_cli.learn.measurements import CROP_SIDE, octave_contrasts
from hybridnet_cli.onnx import guard, heads, images
from hybridnet_cli.onnx.refusals import without_refusals
from hybridnet_cli.tasks.pass_fail_rule import PassFailRule
from tests.images import plate, tinted_blots, write_plates
from tests.support import (
    RELEASED,
    ROOT,
    hybridnet,
    needs_exporter,
    planes,
    sample_images,
    session_of,
    stripes,
    train_model,
    write_folder,
    write_npz,
)

pytestmark = needs_exporter


def metadata_of(session):
    entries = session.get_modelmeta().custom_metadata_map
    return {key: json.loads(value) for key, value in entries.items()}


def in_colour(gray):
    """Make three different channels of gray images, and crop them so that they are not square."""
    return np.stack([gray, gray[:, ::-1], gray // 2], axis=-1)[:, :, 2:]


def resized(image, height, width):
    return np.asarray(Image.fromarray(image).resize((width, height), Image.Resampling.BICUBIC))


def variations_of(image):
    """Return an 8-bit image in other sizes, and spoiled in many ways, as floats H×W×C."""
    height, width = image.shape[:2]
    random = np.random.default_rng(0)
    sizes = [
        (height + 5, width * 3 // 2),
        (height * 2 + 1, width - 3),
        (height // 3, width // 4),
        (height * 5, width * 5 + 1),
        (1, width),
    ]
    pixels = np.atleast_3d(image)
    rows, columns = np.indices((height, width + 3))[..., None]
    variations = [np.atleast_3d(resized(image, *size)) for size in sizes] + [
        pixels,
        pixels[..., ::-1],
        pixels[..., :1],
        pixels * (np.arange(pixels.shape[2]) == 2),
        pixels * 255.0,
        pixels / 255,
        pixels * 0,
        pixels * 0 + 128,
        np.tile(pixels, (5, 6, 1)),
        pixels.mean(axis=(0, 1)) * random.uniform(0, 2, rows.shape),
        pixels.mean(axis=(0, 1)) * (0.2 + 1.6 * rows / height),
        pixels.mean(axis=(0, 1)) * (1 + 0.9 * np.sin(rows / 2) * np.sin(columns / 3)),
    ]
    channels = pixels.shape[2]
    return [np.float32(variation / 255 * np.ones(channels)) for variation in variations]


def answer_of_graph(session, image):
    """Return the label and the reason that the graph gives to one image H×W×C."""
    try:
        [probabilities] = session.run(["probabilities"], {"images": image.transpose(2, 0, 1)[None]})
    except Exception as error:
        return "", re.search(r"hybridnet refuses: .*?\(reason: (\w+)\)", str(error))[1]
    return metadata_of(session)["classes"][probabilities.argmax()], ""


def answer_of_classify(model, image):
    """Return the label and the reason that `classify` gives to one image H×W×C by itself."""
    try:
        predictions = api.classify(write_npz("one.npz", image[None]), model, channels="last")
    except api.HybridNetError as error:
        if "try --scale" not in str(error):
            raise
        return "", "scale" if "--scale 1/" in str(error) else "dark"
    return predictions.labels[0], (predictions.reasons or [""])[0]


def assert_same_answers(session, model, image):
    """Compare the graph with `classify` on an image's variations, and return their reasons."""
    variations = variations_of(image)
    wanted = [answer_of_classify(model, variation) for variation in variations]
    assert [answer_of_graph(session, variation) for variation in variations] == wanted
    return {reason for _, reason in wanted}


def session_that_refuses_nothing():
    return onnxruntime.InferenceSession(without_refusals(Path("m.onnx").read_bytes()))


WEIGHTLESS_BRANCHES = [
    "num-filters=3,4:contrast=local:pyramid=2,1",
    "net=patches:atoms=8:size=14x12:weight=0.5",
    "net=covariance:atoms=4:colours=2:cells=rings:turns=4",
    "net=covariance:atoms=4:colours=2:cells=quarters",
    "net=colour:colours=4",
]
MODELS = {
    "blend": dict(branch=WEIGHTLESS_BRANCHES, augment="mirror,shift,zoom,turn", loss="squares"),
    "attention": dict(num_filters="2,4", block=14, reduce=5, head="attn", contrast="unit"),
    "knn": dict(net="pcanet", num_filters="3,4", head="knn", balance=True, components=4),
    "encoder": dict(net="autoencoder", layers="30,20", epochs=3, head="mlp"),
    "backbones": dict(
        branch=[
            "net=backbone:model={resnet}:pool=covariance:layer=2",
            "net=backbone:model={resnet}:cells=grid:layer=3",
            "net=backbone:model={dinov2}:pool=token",
            "net=backbone:model={registers}:cells=grid",
        ]
    ),
}
SLOW_TO_TRACE = "backbones", "blend", "attention", "knn"


@pytest.mark.parametrize(
    "name",
    [
        pytest.param(name, marks=pytest.mark.slow) if name in SLOW_TO_TRACE else name
        for name in MODELS
    ],
)
def test_the_graph_answers_as_the_model_does(name, tiny_models):
    settings = dict(MODELS[name])
    if "branch" in settings:
        settings["branch"] = [text.format(**tiny_models) for text in settings["branch"]]
    gray, labels = sample_images("train")
    train = in_colour(gray)
    test = in_colour(sample_images("test")[0])
    model = train_model(write_npz("x.npz", train[::3], labels[::3]), **settings)
    session = session_of(model)
    wanted = api.classify(write_npz("t.npz", test), model, reject=False)

    probabilities, _ = session_that_refuses_nothing().run(None, {"images": planes(test)})
    about = metadata_of(session)
    assert session.get_inputs()[0].shape == ["count", 3, "height", "width"]
    assert about["preprocessing"]["size"] == [28, 26]
    assert (
        np.mean(np.array(about["classes"])[probabilities.argmax(axis=1)] == wanted.labels) >= 0.99
    )
    assert abs(probabilities - wanted.probabilities).max(axis=1).mean() < 0.003
    assert len(set(wanted.labels)) > 5
    assert str(ROOT).encode() not in Path("m.onnx").read_bytes()
    reasons = assert_same_answers(session, model, test[0])
    assert reasons >= {"", "blank", "gray", "magnification", "bgr", "foreign"}


@pytest.mark.parametrize(
    "branch",
    [
        ["net=windows:detectors=16:shrink=2", "num-filters=2,3"],
        ["net=backbone-windows:model={resnet}:detectors=16"],
        ["net=backbone-windows:model={dinov2}:detectors=16"],
        ["net=backbone-windows:model={registers}"],
    ],
    ids=["own", "resnet", "dinov2", "registers"],
)
@pytest.mark.slow
def test_a_window_model_takes_any_height_and_width(branch, tiny_models):
    branch = [text.format(**tiny_models) for text in branch]
    model = train_model(write_npz("x.npz", *stripes(4, (70, 90))), branch=branch, size=20)
    session = session_of(model)
    about = metadata_of(session)["preprocessing"]
    assert (about["size"], about["least_side"]) == (None, round(90 / 1.6))
    unchecked = session_that_refuses_nothing()
    for size in (70, 90), (9, 17), (33, 1700), (401, 48):
        pixels = stripes(1, size, seed=1)[0]
        wanted = api.classify(write_npz("t.npz", pixels), model).probabilities
        probabilities, _ = unchecked.run(None, {"images": planes(pixels)})
        np.testing.assert_allclose(probabilities, wanted, atol=0.01)
    reasons = assert_same_answers(session, model, stripes(1, (70, 90), seed=1)[0][0])
    assert reasons >= {"", "blank", "scale", "dark", "magnification", "foreign"}


@pytest.mark.slow
def test_a_model_of_good_parts_takes_frames_larger_than_its_training_images():
    write_plates("train", 0, good=8)
    model = train_model("train", normal="good")
    session = session_of(model)
    tile = plate(np.random.default_rng(1), "good")[0]
    for height, width in (512, 640), (480, 640), (64, 64):
        pixels = np.tile(tile, (8, 10))[None, :height, :width]
        scores = api.classify(write_npz("t.npz", pixels), model).scores
        [probabilities] = session.run(None, {"images": planes(pixels)})
        np.testing.assert_allclose(probabilities, softmax(scores, axis=1), atol=0.01)


@pytest.mark.slow
def test_a_foreign_frame_is_an_anomaly_although_its_score_would_pass():
    write_plates("train", 0, good=8)
    model = train_model("train", normal="good", max_false_alarms=0.001)
    frame = plate(np.random.default_rng(1), "good")[0][..., None] / np.float32(255)
    faint = 0.65 * frame + 0.35 * frame.mean()
    source = write_npz("t.npz", faint[None])
    assert api.classify(source, model, reject=False).labels == ["good"]
    assert api.classify(source, model).labels == ["anomaly"]
    session = session_of(model)
    assert answer_of_graph(session, faint) == ("anomaly", "")
    assert answer_of_graph(session, frame[:, :63]) == ("good", "")


def assert_refused(session, pixels, cause):
    with pytest.raises(Exception, match=f"hybridnet refuses: the [a-z ]+ {cause}"):
        session.run(None, {"images": np.asarray(pixels, np.float32)})


@pytest.mark.slow
@pytest.mark.parametrize("network", [None, "resnet"])
@pytest.mark.parametrize("faults", [0, 8])
def test_a_model_with_a_good_class_passes_and_fails_alike(faults, network, tiny_models):
    fault_counts = {"pit": faults, "scratch": faults} if faults else {}
    write_plates("train", 0, good=24, **fault_counts)
    write_plates("test", 1, good=12, pit=4, scratch=4, blob=4)
    model = train_model("train", normal="good", effort=4, pretrained=tiny_models.get(network))
    wanted = api.classify("test", model)
    pixels = planes(np.array([Image.open(path) for path in wanted.ids]))
    Image.new("L", (64, 64), 128).save("test/good/blank.png")
    said = hybridnet("export", "test", "--model", model, "--out", "m.onnx").stderr
    assert "24 of 24 images" in said
    assert "blank.png: the ONNX file refuses some images, because the image is blank" in said

    session = onnxruntime.InferenceSession("m.onnx")
    about = metadata_of(session)
    [probabilities] = session.run(None, {"images": pixels})
    assert np.array(about["classes"])[probabilities.argmax(axis=1)].tolist() == wanted.labels
    assert about["normal"] == "good"
    assert {"good"} < set(wanted.labels)
    for blank in 0, 0.5, 1, np.nan:
        assert_refused(session, np.full_like(pixels, blank), "blank")
    # With known faults, the model normalises the contrast. So it checks the light, not the scale.
    assert_refused(session, pixels * 255, "darker or brighter" if faults else "too bright")
    assert_refused(session, pixels / 16, "darker or brighter" if faults else "too dark")
    assert_refused(session, pixels[..., ::2, ::2], "smaller")
    reasons = assert_same_answers(session, model, np.array(Image.open(wanted.ids[0])))
    of_brightness = {"light"} if faults else {"scale", "dark"}
    assert reasons == {"", "blank", "magnification", *of_brightness}


@pytest.mark.slow
@pytest.mark.parametrize("method", ["run", "train-svm"])
@pytest.mark.parametrize("fit", ["crop", "pad", "stretch"])
def test_the_graph_resizes_and_gives_every_reason(fit, method):
    pixels, labels = tinted_blots(12, (40, 56))
    source = write_npz("x.npz", pixels, labels)
    settings = dict(num_filters="3,4", block=8, size=32, fit=fit)
    if method == "run":
        model = train_model(source, **settings)
        wanted = {"", "blank", "scale", "dark", "gray", "magnification", "bgr", "noise", "foreign"}
    else:
        filters = api.learn_filters(source, "f.h5", **settings)
        model = api.train_svm(api.extract(source, filters, "s.h5"), "m.h5")
        wanted = {"", "scale", "dark", "foreign"}
    session = session_of(model)
    new = tinted_blots(6, (40, 56), seed=1)[0]
    assert assert_same_answers(session, model, new[0]) == wanted

    # A program may also resize the images itself, where the metadata give a size.
    about = metadata_of(session)["preprocessing"]
    assert about["least_side"] == 0
    assert about["size"] == (None if (fit, method) == ("pad", "run") else [32, 32])
    working = planes(new)
    if about["size"]:
        working = Preprocessing((32, 32), 3, about["fit"]).apply(new / np.float32(255))
    [probabilities] = session.run(None, {"images": working})
    expected = api.classify(write_npz("t.npz", new), model).probabilities
    np.testing.assert_allclose(probabilities, expected, atol=0.01)


RELEASED_MODELS = {
    "v1/images.npz": ["svm", "cells"],
    "v2/images.npz": ["knn"],
    "v2/tinted.npz": ["windows"],
    "v3/images.npz": ["mlp"],
    "v3/tinted.npz": ["contrast-windows", "vit"],
    "v3/runs/new.npz": ["attn", "byte-weights", "weighed", "good-only", "known-faults-knn"],
}


@pytest.mark.slow
@pytest.mark.parametrize(
    ("source", "name"),
    [(source, name) for source, names in RELEASED_MODELS.items() for name in names],
)
def test_the_graph_of_a_released_model_refuses_what_classify_does(source, name):
    source = RELEASED / source
    model = source.with_name(f"{name}.h5")
    image = np.load(source)["images"][0]
    reasons = assert_same_answers(session_of(model), model, image)
    takes_any_scale = name == "knn"  # It normalises the contrast.
    assert reasons >= ({""} if takes_any_scale else {"", "scale", "dark"})
    assert "bgr" not in reasons


@pytest.fixture
def without_input_checks(monkeypatch):
    """Train models with no input checks, whose graphs take half as long to trace."""
    monkeypatch.setattr("hybridnet_cli.learn.input_checks.InputChecks.fit", lambda *_: None)


@pytest.mark.parametrize(
    ("has_input_checks", "contrast"),
    [
        (True, "none"),
        pytest.param(False, "none", marks=pytest.mark.slow),
        pytest.param(True, "unit", marks=pytest.mark.slow),
        pytest.param(False, "unit", marks=pytest.mark.slow),
    ],
)
def test_pixels_on_another_scale_get_no_label(has_input_checks, contrast, request):
    if not has_input_checks:
        request.getfixturevalue("without_input_checks")
    pixels, labels = sample_images("train")
    source = write_npz("x.npz", pixels.astype(np.float32), labels)
    model = train_model(source, net="pixels", contrast=contrast)
    session = session_of(model)
    test = sample_images("test")[0].astype(np.float32)
    pixels = test[api.classify(write_npz("t.npz", test), model).answered, None]
    assert len(pixels) >= 145
    [wanted] = session.run(None, {"images": pixels})
    session.run(None, {"images": pixels / 3})  # Somewhat dimmer images must not be refused.
    for factor, cause in (1 / 255, "too dark"), (1 / 16, "too dark"), (16, "too bright"):
        if contrast == "none":
            assert_refused(session, pixels[:1] * factor, cause)
        else:
            [probabilities] = session.run(None, {"images": pixels * factor})
            np.testing.assert_allclose(probabilities, wanted, atol=1e-3)


def test_the_highest_probability_follows_a_threshold(without_input_checks):
    pixels, labels = sample_images("train")
    source = write_npz("x.npz", pixels, labels)
    model = train_model(source, net="pca", layers=8, min_recall="shirt=0.9")
    wanted = api.classify(source, model, reject=False)
    probabilities, plain = session_of(model, source).run(None, {"images": planes(pixels)})
    assert np.array(wanted.classes)[probabilities.argmax(axis=1)].tolist() == wanted.labels
    np.testing.assert_allclose(plain, wanted.probabilities, atol=1e-4)
    assert (plain.argmax(axis=1) != probabilities.argmax(axis=1)).any()


def test_a_graph_that_answers_otherwise_is_not_written(monkeypatch, without_input_checks):
    folder = write_folder(Path("train"), *stripes())
    words = "export", "--model", train_model(folder, net="pixels"), "--out", "m.onnx"
    with monkeypatch.context() as patch:
        forward = heads.SvmModule.forward
        patch.setattr(heads.SvmModule, "forward", lambda self, features: -forward(self, features))
        assert "the graph answers differently" in hybridnet(*words, status=1).stderr
    assert not Path("m.onnx").exists()
    Path("m.onnx").write_text("someone's")
    assert "replace it with --force" in hybridnet(*words, status=1).stderr
    assert "24 of 24 images get the model's label" in hybridnet(*words, folder, "--force").stderr
    assert "m.onnx is up to date" in hybridnet(*words).stderr


@pytest.mark.slow
def test_a_graph_that_refuses_otherwise_is_not_written(monkeypatch):
    model = train_model(write_folder(Path("train"), *stripes()), net="pixels")
    monkeypatch.setattr("hybridnet_cli.onnx.modules.failed_checks", lambda *_: {})
    said = hybridnet("export", "--model", model, "--out", "m.onnx", status=1).stderr
    assert "answers differently: 0 of 20 made-up images get the same answer" in said


@pytest.mark.slow
def test_wrong_anomaly_scores_are_noticed_with_no_images(monkeypatch):
    write_plates("train", 0, good=8)
    model = train_model("train", normal="good")
    real_scores = PassFailRule.scores

    def doubled_in_torch(rule, head_scores, anomaly_scores):
        factor = 2 if torch.is_tensor(anomaly_scores) else 1
        return real_scores(rule, head_scores, factor * anomaly_scores)

    monkeypatch.setattr(PassFailRule, "scores", doubled_in_torch)
    said = hybridnet("export", "--model", model, "--out", "m.onnx", status=1).stderr
    assert "the graph answers differently" in said


def test_what_cannot_be_exported_is_refused_by_name(made, monkeypatch):
    said = hybridnet("export", "--model", made.filters, "--out", "m.onnx", status=1).stderr
    assert "this is a filters file" in said
    monkeypatch.setattr("hybridnet_cli.commands.export.MAX_ARRAY_BYTES", 100)
    said = hybridnet("export", "--model", made.model, "--out", "m.onnx", status=1).stderr
    assert "its svm head and filters take" in said


@pytest.mark.parametrize("seed", range(20))
def test_the_torch_twins_of_the_preprocessing(seed):
    random = np.random.default_rng(seed)
    height, width = random.integers(5, 60, 2).tolist()
    size = tuple(random.integers(5, 60, 2).tolist())
    fit = ["crop", "pad", "stretch"][seed % 3]
    contrast = list(CONTRASTS)[seed % 4]
    pixels = random.random((2, height, width, 3), np.float32)

    resized = images.resize(torch.tensor(pixels).permute(0, 3, 1, 2), size, fit)
    wanted = Preprocessing(size, 3, fit, contrast).apply(pixels)
    np.testing.assert_allclose(images.normalise_contrast(resized, contrast), wanted, atol=1e-3)
    np.testing.assert_allclose(
        resampling_tensor(height, width), resampling_matrix(height, width), atol=1e-6
    )


@pytest.mark.parametrize("size", [(1, 40), (7, 9), (17, 200), (65, 127), (301, 131)])
def test_the_padded_crop_has_the_texture_of_the_plain_one(size):
    image = np.random.default_rng(0).random((3, *size), np.float32)
    top, left = (max(0, (side - 128) // 2) for side in size)
    wanted = octave_contrasts(image.mean(axis=0)[None, top : top + 128, left : left + 128])
    padded = guard.fine_texture(torch.tensor(image), torch.tensor(size).float(), CROP_SIDE)
    np.testing.assert_allclose(padded, wanted, atol=1e-4)
