"""Good parts only, and pass or fail."""

import json
import shutil
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import pytest
from PIL import Image

import hybridnet_cli as api
from hybridnet_cli import HybridNetError
from hybridnet_cli.tasks.pass_fail_rule import PassFailRule
from hybridnet_cli.validation.held_out import HeldOutAnomalies, HeldOutScores
from tests.images import FAULTS, plate, write_plates
from tests.support import hybridnet, rows_of, write_npz


@pytest.fixture(scope="module")
def mvtec_run(tmp_path_factory):
    """MVTec AD's layout, and a run on it."""
    home = tmp_path_factory.mktemp("mvtec_run")
    write_plates(home / "parts/train", 0, good=30)
    test = write_plates(home / "parts/test", 1, good=30, pit=8, scratch=8)
    scores = api.run(home / "parts", workdir=home / "run", report=home / "report.html")
    return SimpleNamespace(home=home, test=test, scores=scores, model=scores["model"])


def test_good_images_alone_find_faults(mvtec_run):
    verdicts = mvtec_run.scores["pass_fail"]
    assert (mvtec_run.scores["train_count"], mvtec_run.scores["count"]) == (30, 46)
    assert mvtec_run.scores["auc"] == verdicts["auc"] > 0.95
    assert verdicts["recall"] > 0.85 and verdicts["false_alarms"] < 0.2
    assert verdicts["recall_interval"][0] < verdicts["recall"] <= verdicts["recall_interval"][1]
    assert api.evaluate(mvtec_run.test, mvtec_run.model)["pass_fail"] == verdicts
    assert api.evaluate(mvtec_run.home / "run/preds.h5")["pass_fail"] == verdicts
    assert set(api.classify(mvtec_run.test, mvtec_run.model).labels) == {"good", "anomaly"}
    assert "tradeoff" in (mvtec_run.home / "report.html").read_text()
    paragraphs = hybridnet("evaluate", mvtec_run.home / "run/preds.h5").stdout.split("\n\n")
    assert paragraphs[-1].startswith("faults found")


@pytest.mark.parametrize("source", ["parts/train", "parts/train/good"])
def test_without_faults_recall_is_unknown(mvtec_run, source):
    said = hybridnet("run", mvtec_run.home / source).stdout
    assert "faults found       unknown" in said
    assert "--threshold  false alarms\n" in said
    scores = json.loads(hybridnet("run", mvtec_run.home / source, "--json").stdout)
    assert scores["pass_fail"]["recall"] is None and scores["auc"] is None
    assert scores["pass_fail"]["false_alarms"] < 0.2
    np.testing.assert_array_equal(
        api.classify(mvtec_run.test, scores["model"]).scores,
        api.classify(mvtec_run.test, mvtec_run.model).scores,
    )


def test_python_and_other_names_give_the_same_verdicts(mvtec_run):
    shutil.copytree(mvtec_run.test, "new")
    Path("new/good").rename("new/OK")
    assert api.evaluate("new", mvtec_run.model)["pass_fail"] == mvtec_run.scores["pass_fail"]
    good = np.asarray(Image.open(next(mvtec_run.test.glob("good/*"))))
    assert api.load(mvtec_run.model).predict(good[None, :16, :16]).tolist() == ["anomaly"]


def test_where_lies_on_the_fault(mvtec_run):
    rows = rows_of(
        hybridnet("classify", mvtec_run.test / "pit", "--model", mvtec_run.model, "--where")
    )
    true = np.array([Path(row["id"]).stem.split("_")[1:] for row in rows], int)
    assert abs(true - np.array([(row["x"], row["y"]) for row in rows], int)).max() <= 14
    figure = api.plot("heatmap", mvtec_run.model, images=mvtec_run.test / "pit")
    rings = [axes.lines[0].get_xydata()[0] for axes in figure.axes if axes.lines]
    assert len(rings) == min(6, len(true))
    assert all(abs(true - ring).max(axis=1).min() <= 14 for ring in rings)


def test_no_frame_passes_that_cannot_be_judged(mvtec_run):
    first = next(mvtec_run.test.glob("good/*"))
    good = np.asarray(Image.open(first))
    frames = {"blank": good * 0, "small": good[::4, ::4], "other": (good > 128) * good}
    for name, frame in frames.items():
        Image.fromarray(frame).save(f"{name}.png")
    Path("broken.png").write_text("no image")
    paths = [f"{name}.png" for name in (*frames, "broken")] + [first.as_posix()]
    command = "classify", "-", "--model", mvtec_run.model, "--on-error=skip", "--where"
    rows = rows_of(hybridnet(*command, input="\n".join(paths)))
    assert [row["id"] for row in rows] == paths
    assert [row["label"] for row in rows] == ["", "", "anomaly", "", "good"]
    shutil.copy("blank.png", shutil.copytree(mvtec_run.test / "good", "new/good"))
    without_blank = mvtec_run.scores["pass_fail"]["false_alarms"]
    with_blank = api.evaluate("new", mvtec_run.model)["pass_fail"]["false_alarms"]
    assert with_blank == pytest.approx((30 * without_blank + 1) / 31)


@pytest.mark.parametrize("unseen", ["pit", "blob"])
def test_known_faults_get_their_names_and_no_other_passes(unseen):
    known_faults = [kind for kind in FAULTS if kind != unseen]
    write_plates("train", 2, good=24, **dict.fromkeys(known_faults, 8))
    write_plates("test", 3, good=20, **dict.fromkeys(FAULTS, 8))
    scores = api.run("train", "test", normal="good", effort=4)
    assert scores["pass_fail"]["false_alarms"] <= 0.2
    assert scores["pass_fail"]["failed_by_class"][unseen] >= 7 / 8
    for kind in known_faults:
        assert api.classify(f"test/{kind}", scores["model"]).labels.count(kind) >= 6


def test_min_recall_of_any_fault_and_shuffled_labels():
    random = np.random.default_rng(4)
    images = np.array([plate(random, "good")[0] for _ in range(48)])
    source = write_npz("x.npz", images, ["ok", "ok", "ng"] * 16)
    verdicts = api.run(source, min_recall=0.8, effort=1)["pass_fail"]
    assert 0.25 < verdicts["auc"] < 0.75
    assert verdicts["recall"] >= 0.6 and verdicts["false_alarms"] >= 0.5


def test_the_summary_names_the_kind_of_fault_that_min_recall_is_for(mvtec_run):
    scores = api.run(mvtec_run.test, normal="good", min_recall="pit=0.8", effort=1, holdout=0)
    assert "about 80% of new 'pit' faults" in scores["about"]["threshold"]


@pytest.mark.parametrize("share", [0.1, 0.01])
def test_the_threshold_keeps_its_promise_on_average(share):
    random = np.random.default_rng(0)
    alarms = []
    held_out = HeldOutScores(np.arange(30), np.zeros((30, 1)), np.zeros(30, int))
    for _ in range(400):
        old, new = np.exp(0.1 * random.gumbel(size=(2, 30)))  # as the greatest of many windows
        anomalies = HeldOutAnomalies(old, np.arange(30), np.zeros(30, bool))
        rule = PassFailRule.fit(held_out, anomalies, np.ones(30, bool), 0, 1, share)
        alarms.append(rule.scores(np.zeros((30, 1)), new).argmax(axis=1).mean())
    assert np.mean(alarms) == pytest.approx(share, abs=0.012)


def test_what_cannot_be_done_is_refused(mvtec_run):
    with pytest.raises(HybridNetError, match="--min-recall needs faulty images"):
        api.run(mvtec_run.home / "parts/train", min_recall=0.9)
    with pytest.raises(HybridNetError, match="give its good class as --normal"):
        api.run(mvtec_run.test, normal="fine")
    names = [path.name for path in Path(shutil.copytree(mvtec_run.test / "good", "flat")).iterdir()]
    Path("kinds.csv").write_text("".join(f"{name},{n % 2}\n" for n, name in enumerate(names)))
    with pytest.raises(HybridNetError, match=r"give --labels kinds\.csv"):
        api.run("flat")


def test_a_pretrained_network_reads_the_windows(mvtec_run, tiny_models):
    scores = api.run(mvtec_run.home / "parts", pretrained=tiny_models["resnet"])
    assert api.info(scores["model"], verify=True)["extractor"]["net"] == "backbone-oddness"
    assert scores["auc"] > 0.7


def test_a_recall_that_fails_most_good_parts_is_called_useless():
    noise = np.random.default_rng(0).integers(0, 256, (40, 32, 32), "u1")
    source = write_npz("alike.npz", noise, ["good", "bad"] * 20)
    scores = api.run(source, normal="good", min_recall=0.9, effort=1, holdout=0)
    assert any("too many to be useful" in advice for advice in scores["advice"])


@pytest.mark.parametrize(("kind", "verdict"), [("good", "passes"), ("pit", "fails")])
def test_a_heat_map_says_whether_a_part_passes(mvtec_run, kind, verdict):
    image = min((mvtec_run.test / kind).iterdir())
    result = hybridnet("plot", "heatmap", mvtec_run.model, image, "--out", "heat.png")
    assert f"it {verdict};" in result.output
    assert ("it passes" in result.output) == (verdict == "passes")
