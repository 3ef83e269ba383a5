"""Training a detector, and using it through every command."""

import json
from collections import Counter
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import pytest
from PIL import Image

import hybridnet_cli as api
from hybridnet_cli.data.objects.boxes import Boxes
from hybridnet_cli.learn.objects import examples, network, proposals, training
from hybridnet_cli.learn.objects.network import BOX_OUTPUTS, BOX_WEIGHT, Network
from hybridnet_cli.tasks.object_scores import match_boxes
from tests.objects.support import CLASSES, field, save_fields, write_coco, write_voc
from tests.support import hybridnet, rows_of
from tests.web.support import serving

TEST_SEEDS = range(20, 26)


@pytest.fixture(scope="module", autouse=True)
def short_training():
    """These objects are plain enough for a tenth of the usual work."""
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(network, "STEPS", 200)
        patch.setattr(network, "STEPS_PER_ROUND", 100)
        patch.setattr(examples, "ORIENTATIONS", (1, 6))
        patch.setattr(examples, "RANDOM_POINTS", 5000)
        yield


@pytest.fixture(scope="module")
def trained(tmp_path_factory, short_training):
    home = tmp_path_factory.mktemp("objects")
    write_voc(home / "set/train", save_fields(home / "set/train", range(8)))
    write_voc(home / "set/test", save_fields(home / "set/test", TEST_SEEDS))
    report = home / "report.html"
    scores = api.run(home / "set", workdir=home / "work", report=report, effort=2)
    return SimpleNamespace(folder=home / "set", scores=scores, model=scores["model"], report=report)


def assert_finds(rows, objects):
    """Check that the rows are these objects, with their boxes to within 3 pixels."""
    assert len(rows) == len(objects)
    for label, left, top, right, bottom in objects:
        wanted = np.array([left, top, right - left, bottom - top])
        assert any(
            row["label"] == label
            and abs(
                np.array([row[key] for key in ("x", "y", "width", "height")], int) - wanted
            ).max()
            <= 3
            for row in rows
        )


def test_objects_are_found_and_named(trained):
    scores = trained.scores
    assert (scores["task"], scores["count"], scores["accuracy"]) == ("objects", 6, 1)
    assert scores["finding"]["f1"] > 0.95

    result = hybridnet("classify", trained.folder / "test/f20.png", "--model", trained.model)

    assert result.stdout.split("\n")[0] == "id\tlabel\tscore\tx\ty\twidth\theight"
    assert_finds(rows_of(result), field(20)[1])
    assert api.info(trained.model, verify=True)["fingerprint"]
    assert "data:image/svg" in trained.report.read_text()


def test_evaluate_counts_misses_and_false_finds(trained):
    objects = save_fields("new", [21])["f21.png"]
    discs = [entry for entry in objects if entry[0] == "disc"]
    squares = [entry for entry in objects if entry[0] == "square"]
    write_voc("new", {"f21.png": [*discs[1:], *squares, ("square", 0, 0, 4, 4)]})

    scores = api.evaluate("new", trained.model, report="report.html")

    of_discs, of_squares = scores["finding"]["per_class"]
    assert (of_discs["precision"], of_discs["recall"]) == pytest.approx((1 - 1 / len(discs), 1))
    assert of_squares["precision"] == 1
    assert of_squares["recall"] == pytest.approx(1 - 1 / (len(squares) + 1))
    assert scores["finding"]["f1"] == pytest.approx((of_discs["f1"] + of_squares["f1"]) / 2)
    hybridnet("plot", "boxes", trained.model, "new", "--out", "boxes.svg")
    assert "false find" in Path("boxes.svg").read_text()


def test_evaluate_leaves_out_the_training_images(trained):
    write_voc("mixed", save_fields("mixed", [0, 1, 20]))
    scores = api.evaluate("mixed", trained.model)
    assert (scores["count"], scores["left_out"]) == (1, 2)


def test_a_true_box_is_found_only_once_and_only_by_its_class():
    truth = Boxes.of([(0, 0, 10, 10), (6, 0, 16, 10)], "aa")
    predicted = Boxes.of([(8, 4, 10, 6), (2, 4, 4, 6), (7, 4, 9, 6), (1, 1, 3, 3)], "abaa")
    assert match_boxes(predicted, truth).tolist() == [1, -1, 0, -1]


def test_each_image_gets_its_counts_even_without_objects(trained):
    save_fields("new", [20])
    empty = np.random.default_rng(0).normal(60, 10, (96, 128)).astype(np.uint8)
    Image.fromarray(empty).save("new/empty.png")

    rows = rows_of(hybridnet("classify", "new", "--model", trained.model, "--per-group"))

    counts = Counter(label for label, *_ in field(20)[1])
    assert [(row["group"], row["class"], int(row["count"])) for row in rows] == [
        *(("new/empty.png", name, 0) for name in CLASSES),
        *(("new/f20.png", name, counts[name]) for name in CLASSES),
    ]


def test_counts_are_added_up_for_a_named_group(trained):
    save_fields("new/a", [20, 21])
    save_fields("new/b", [22])

    rows = api.classify("new", trained.model, per_group=True, groups="folder").shares

    assert sum(row.count for row in rows if row.group == "new/a") == len(
        field(20)[1] + field(21)[1]
    )


def test_a_blank_image_gets_no_count_and_a_resized_one_a_warning(trained):
    Image.new("L", (128, 96), 60).save("blank.png")
    Image.fromarray(field(20)[0]).reduce(2).save("half.png")

    blank = api.classify("blank.png", trained.model, per_group=True)

    assert (blank.reasons, [row.label for row in blank.shares]) == (["blank"], [""])
    assert "another size" in api.classify("half.png", trained.model).notes[0]


def test_coco_results_have_the_ids_of_the_coco_file(trained):
    write_coco("new/boxes.json", save_fields("new", [21, 20]))

    hybridnet("classify", "new", "--model", trained.model, "--out", "results.json")

    results = json.loads(Path("results.json").read_text())
    rows = [
        dict(zip(["x", "y", "width", "height"], entry["bbox"], strict=True))
        | {"label": CLASSES[entry["category_id"] - 7]}
        for entry in results
        if entry["image_id"] == 101
    ]
    assert_finds(rows, field(20)[1])


def test_no_object_is_lost_or_doubled_between_blocks(trained, monkeypatch):
    monkeypatch.setattr(proposals, "BLOCK_SIDE", 100)
    pixels, objects = field(30, 200, 300)
    Image.fromarray(pixels).save("large.png")

    assert_finds(rows_of(hybridnet("classify", "large.png", "--model", trained.model)), objects)


def test_the_server_gives_the_objects_and_their_counts(trained):
    with serving(trained.model) as server:
        _, answer = server.ask("/predict?id=a", (trained.folder / "test/f20.png").read_bytes())

    assert_finds(answer["objects"], field(20)[1])
    assert answer["counts"] == Counter(label for label, *_ in field(20)[1])


def test_a_repeated_run_keeps_the_model_until_a_box_changes(trained, monkeypatch):
    class TrainedAgain(Exception):
        pass

    def fail(*_):
        raise TrainedAgain

    monkeypatch.setattr(training.DetectorTraining, "run", fail)
    workdir = Path(trained.model).parent
    assert (
        api.run(trained.folder, workdir=workdir, effort=2)["finding"] == trained.scores["finding"]
    )

    objects = save_fields("set", range(8))
    write_voc("set", objects | {"f0.png": objects["f0.png"][1:]})
    with pytest.raises(TrainedAgain):
        api.run("set", workdir=workdir, effort=2, holdout=0)


def test_without_a_test_split_no_scored_image_or_its_group_is_trained_on(monkeypatch):
    write_voc("set", save_fields("set", range(10, 60, 5)))  # f10 and f15 are of one group.
    trained_on = []
    run = training.DetectorTraining.run

    def recording(self, settings):
        trained_on.append(set(self.annotated.images.ids()))
        return run(self, settings)

    monkeypatch.setattr(training.DetectorTraining, "run", recording)
    scores = api.run("set", group_pattern=r"f(\d)", effort=2)

    everything, without_held_out = trained_on
    held_out = everything - without_held_out
    assert len(everything) == 10
    assert scores["count"] == len(held_out) == 2
    assert len({name[:-5] for name in held_out}) == 1


def test_too_few_images_are_refused():
    write_voc("set", save_fields("set", range(2)))
    assert "at least 3 images with objects" in hybridnet("run", "set", status=1).stderr


@pytest.mark.parametrize(
    ("arguments", "status"),
    [
        ("export --model MODEL --out m.onnx", 1),
        ("classify SET --model MODEL --out preds.h5", 2),
        ("classify SET --model MODEL --sort-into sorted", 2),
        ("classify SET --model MODEL --tiles 32", 2),
        ("evaluate SET --model MODEL --model MODEL", 2),
        ("plot confusion MODEL SET --out x.png", 1),
        ("run SET --head knn", 2),
    ],
)
def test_what_does_not_work_with_objects_says_so_in_one_line(trained, arguments, status):
    paths = {"SET": trained.folder, "MODEL": trained.model}
    words = [paths.get(word, word) for word in arguments.split()]

    [line] = hybridnet("-q", *words, status=status).stderr.splitlines()

    assert "objects" in line


def test_the_gradients_are_those_of_torch():
    import torch

    random = np.random.default_rng(0)
    arrays = [random.normal(size=shape) for shape in [(5, 8), 8, (8, 6), 6]]
    features = random.normal(size=(20, 5))
    targets = random.random((20, 6))

    gradients = Network(*arrays).gradients(features, targets)

    tensors = [torch.tensor(array, requires_grad=True) for array in arrays]
    hidden = torch.relu(torch.tensor(features) @ tensors[0] + tensors[1])
    logits, boxes = (hidden @ tensors[2] + tensors[3]).split([2, BOX_OUTPUTS], dim=1)
    nearness, true_boxes = torch.tensor(targets).split([2, BOX_OUTPUTS], dim=1)
    loss = torch.nn.functional.binary_cross_entropy_with_logits(logits, nearness, reduction="sum")
    loss += BOX_WEIGHT * (nearness.amax(1, keepdim=True) * abs(boxes - true_boxes)).sum()
    (loss / 20).backward()
    for gradient, tensor in zip(gradients, tensors, strict=True):
        np.testing.assert_allclose(gradient, tensor.grad, atol=1e-12)
