"""Predicting a number: from a table of labels to the metrics, the intervals and the exports."""

import json
import re
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import pytest
from sklearn import metrics
from sklearn.base import clone
from sklearn.model_selection import cross_val_score

import hybridnet_cli as api
from hybridnet_cli.learn.heads import svm
from hybridnet_cli.tasks.base import DecisionInputs
from hybridnet_cli.tasks.numbers import Interval
from hybridnet_cli.validation.held_out import HeldOutScores
from hybridnet_cli.validation.splits import Folds
from tests.support import (
    SMALL,
    flags,
    hybridnet,
    needs_exporter,
    planes,
    rows_of,
    session_of,
    write_folder,
    write_npz,
)
from tests.tasks.support import QUICK, discs, write_labelled
from tests.web.support import serving


@pytest.fixture(scope="module")
def trained(tmp_path_factory):
    home = tmp_path_factory.mktemp("numbers")
    pixels, radii = discs(60)
    train = write_labelled(home / "train", pixels, radius=radii)
    new_pixels, new_radii = discs(200, seed=1)
    new = write_labelled(home / "new", new_pixels, radius=new_radii)
    scores = api.run(train, workdir=home / "work", report=home / "report.html", **QUICK)
    return SimpleNamespace(
        train=train,
        new=new,
        pixels=new_pixels,
        radii=new_radii,
        scores=scores,
        model=scores["model"],
        report=home / "report.html",
    )


def values_of(model, images):
    rows = rows_of(hybridnet("classify", images, "--model", model))
    return np.array([[row["value"], row["low"], row["high"]] for row in rows], float)


def test_decimals_are_learned_as_numbers_and_the_metrics_hold_on_new_images(trained):
    new = api.evaluate(trained.new, model=trained.model)

    assert trained.scores["task"] == new["task"] == "numbers"
    assert new["r2"] > 0.9
    lows, highs = zip(trained.scores["mae_interval"], new["mae_interval"], strict=True)
    assert max(lows) < min(highs)
    assert 0.83 < new["coverage"] < 0.97
    assert "kappa" not in new


def test_the_metrics_are_those_of_the_printed_values(trained):
    grades = trained.radii.round()
    graded = write_labelled("graded", trained.pixels, grade=grades.astype(int))
    values, lows, highs = values_of(trained.model, graded).T

    scores = json.loads(hybridnet("evaluate", graded, "--model", trained.model, "--json").stdout)

    expected = {
        "mae": metrics.mean_absolute_error(grades, values),
        "rmse": metrics.mean_squared_error(grades, values) ** 0.5,
        "r2": metrics.r2_score(grades, values),
        "baseline_mae": np.mean(abs(grades - np.median(grades))),
        "coverage": np.mean((lows <= grades) & (grades <= highs)),
        "within_one": np.mean(abs(values.round() - grades) <= 1),
        "kappa": metrics.cohen_kappa_score(
            grades, values.round(), labels=range(12), weights="quadratic"
        ),
    }
    assert {name: scores[name] for name in expected} == pytest.approx(expected, abs=1e-3)


@pytest.mark.parametrize("count", [6, 12, 40, 300])
def test_an_interval_covers_nine_new_values_in_ten(count):
    from scipy.stats import norm

    random = np.random.default_rng(count)
    folds = Folds(np.zeros(count, int), None, 0)
    coverages = []
    for _ in range(300):
        truth = np.linspace(-1000, 1000, count)
        predicted = (truth * (abs(truth) < 1000) + random.normal(size=count))[:, None]
        labels = np.where(abs(truth) < 1000, truth, 0)
        held_out = HeldOutScores(np.arange(count), predicted, folds.labels)
        interval = Interval.fit(DecisionInputs(labels.astype(str), folds, held_out))
        coverages.append(2 * norm.cdf(interval.half_width) - 1)
    assert 0.88 < np.mean(coverages) < 0.94


@pytest.mark.parametrize(("factor", "offset"), [(1e-6, 0), (1e4, -3e4), (1, 2e5)])
def test_the_unit_and_the_origin_of_the_numbers_do_not_matter(trained, factor, offset):
    pixels, radii = discs(60)
    folder = write_labelled("train", pixels, radius=radii * factor + offset)

    model = api.run(folder, task="numbers", holdout=0, **QUICK)["model"]

    values = (values_of(model, trained.new)[:, 0] - offset) / factor
    np.testing.assert_allclose(values, values_of(trained.model, trained.new)[:, 0], atol=0.03)


def test_decimal_commas_give_the_same_model(trained):
    pixels, radii = discs(60)
    cells = [str(radius).replace(".", ",") for radius in radii]
    folder = write_labelled("train", pixels, ";", radius=cells)

    assert api.run(folder, **QUICK)["mae"] == pytest.approx(trained.scores["mae"])


@pytest.mark.parametrize(
    ("cell", "message"),
    [("<3.5", "is not a number"), ("inf", "is not a number"), ("1,234", "between thousands")],
)
def test_a_cell_that_is_no_clear_number_is_named_by_its_line(cell, message):
    pixels, radii = discs(12)
    folder = write_labelled("train", pixels, radius=[*radii[:4], cell, *radii[5:]])

    error = hybridnet("run", folder, status=1).stderr

    assert f"labels.csv: line 6: '{cell}'" in error
    assert message in error


def test_a_shared_unit_is_taken_off(trained):
    pixels, radii = discs(60)
    folder = write_labelled("train", pixels, radius=[f"{radius} mm" for radius in radii])

    assert api.run(folder, **QUICK)["mae"] == pytest.approx(trained.scores["mae"])


@pytest.mark.parametrize("cells", [["1,100", "1,373"], ["555", "1.089", "3.515"]])
def test_separators_of_thousands_are_never_taken_for_decimals(cells):
    folder = write_labelled("train", discs(12)[0], count=(cells * 6)[:12])

    assert "between thousands" in hybridnet("run", folder, status=1).stderr


def test_codes_that_look_like_decimals_stay_classes():
    folder = write_labelled("train", discs(12)[0], label=["1.1", "1.2", "1.10"] * 4)

    assert api.run(folder, **QUICK)["classes"] == ["1.1", "1.2", "1.10"]


def test_a_folder_for_each_subject_is_a_group_and_not_a_class():
    names = np.array(["anna", "bob", "carl", "dora", "emil", "finn"]).repeat(4)
    folder = write_folder(Path("people"), discs(24)[0], names)
    rows = [f"{name}/{number:03}.png,{30.5 + number // 4}" for number, name in enumerate(names)]
    (folder / "labels.csv").write_text("\n".join(["file,age", *rows]))

    scores = api.run(folder, label_column="age", **QUICK)

    assert (scores["task"], scores["group_count"]) == ("numbers", 6)


def test_a_store_keeps_its_task():
    pixels, radii = discs(30)
    write_npz("train.npz", pixels, radii.astype(int))
    api.learn_filters("train.npz", "filters.h5", **SMALL)
    api.extract("train.npz", "filters.h5", "store.h5", task="numbers")

    assert api.classify("train.npz", api.train_svm("store.h5", "m.h5")).task.name == "numbers"


def test_whole_numbers_stay_classes_unless_they_are_many_and_rare():
    pixels, radii = discs(30)
    grades = write_labelled("grades", pixels, grade=(radii // 4).astype(int))
    guessed = api.run(grades, **QUICK)
    assert guessed["task"] == "classes"
    assert "give --task numbers" in guessed["about"]["task"]
    requested = api.run(grades, task="numbers", **QUICK)
    assert requested["kappa"] > 0.7
    assert "task" not in requested["about"]

    areas = write_labelled("areas", pixels, area=(10 * radii**2).astype(int))
    assert "give --task numbers" in hybridnet("run", areas, status=2).stderr


def test_folders_named_by_decimals_stay_classes_unless_numbers_are_asked_for():
    pixels, radii = discs(30)
    folder = write_folder(Path("doses"), pixels, radii // 4 + 0.5)

    assert api.run(folder, **QUICK)["task"] == "classes"
    assert api.run(folder, task="numbers", **QUICK)["r2"] > 0.5


def test_a_patient_is_never_on_both_sides_of_a_split():
    """Each patient has a look of their own, and a number that no image shows."""
    random = np.random.default_rng(0)
    patients = np.arange(16).repeat(5)
    y, x = np.indices((24, 24))
    slopes = random.uniform(-2, 2, (2, 16, 1, 1))[:, patients]
    phases = random.uniform(0, 6, (80, 1, 1))
    pixels = 128 + 60 * np.sin(slopes[0] * x + slopes[1] * y + phases)
    pixels = (pixels + random.normal(0, 15, pixels.shape)).astype(np.uint8)
    ages = random.uniform(20, 80, 16).round(1)[patients]
    folder = write_labelled("train", pixels, age=ages, patient=patients)

    grouped = api.run(folder, label_column="age", **QUICK)
    leaked = api.run(folder, label_column="age", groups="none", **QUICK)

    assert grouped["group_count"] <= 16
    assert grouped["r2"] < 0.2 < 0.6 < leaked["r2"]
    assert grouped["coverage"] > 0.7


def test_a_large_set_gives_the_values_of_the_exact_solution(monkeypatch):
    pixels, radii = discs(150)
    write_npz("train.npz", pixels, radii * 100)
    api.learn_filters("train.npz", "filters.h5", net="covariance")
    api.extract("train.npz", "filters.h5", "store.h5")
    api.train_svm("store.h5", "exact.h5", c=1, task="numbers")
    monkeypatch.setattr(svm, "MANY_IMAGES", 50)
    api.train_svm("store.h5", "descent.h5", c=1, task="numbers")

    exact, descent = (values_of(f"{name}.h5", "train.npz")[:, 0] for name in ("exact", "descent"))
    assert 0 < abs(exact - descent).max() < 0.05 * exact.std()


def test_two_models_are_compared_by_their_errors(trained):
    worse = api.run(trained.train, limit=8, holdout=0, net="colour")["model"]

    result = hybridnet("evaluate", trained.new, "--model", worse, "--model", trained.model)

    assert "the mean error is lower by" in result.stdout


def test_audit_puts_a_wrong_number_first():
    pixels, radii = discs(60)
    radii[radii.argmin()] = 9
    wrong = f"{np.flatnonzero(radii == 9)[0]:03}.png"

    first = rows_of(hybridnet("audit", write_labelled("train", pixels, radius=radii)))[0]

    assert first["id"].endswith(wrong)
    assert first["issue"] == "label"


def test_the_report_and_the_plots_suit_numbers(trained):
    page = trained.report.read_text()
    assert "Always giving the median" in page
    assert "accuracy" not in page.split("Settings")[0].split("</style>")[1]

    hybridnet("plot", "scatter", trained.model, trained.new, "--out", "scatter.svg")
    assert "Predicted against true" in Path("scatter.svg").read_text()


def test_a_heat_map_shows_what_raises_the_value():
    pixels, radii = discs(30)
    folder = write_labelled("train", pixels.repeat(2, 1).repeat(2, 2), radius=radii)
    model = api.run(folder, holdout=0, branch="net=windows:detectors=8")["model"]
    largest = folder / f"{radii.argmax():03}.png"

    result = hybridnet("plot", "heatmap", model, largest, "--out", "map.png")

    x, y = map(int, re.search(r"a higher value.* x (\d+), y (\d+)", result.stderr).groups())
    assert np.hypot(x - 24, y - 24) < 24


@needs_exporter
def test_the_server_and_the_exported_graph_give_the_values_of_classify(trained):
    model = api.run(trained.train, holdout=0, net="colour")["model"]  # It is quick to export.
    expected = values_of(model, trained.new)[:5]

    [values] = session_of(model).run(["values"], {"images": planes(trained.pixels[:5])})
    with serving(model) as server:
        _, answer = server.ask("/predict", (trained.new / "000.png").read_bytes())

    np.testing.assert_allclose(values, expected, atol=0.01)
    assert [answer["value"], answer["low"], answer["high"]] == pytest.approx(expected[0], abs=1e-4)


def test_an_image_that_is_refused_gets_no_number(trained):
    write_npz("blank.npz", np.zeros((1, 24, 24), np.uint8))

    result = hybridnet("classify", "blank.npz", "--model", trained.model)

    [row] = rows_of(result)
    assert (row["value"], row["low"], row["high"]) == ("", "", "")
    assert "blank" in result.stderr


@pytest.mark.parametrize(
    "arguments",
    [
        "run TRAIN --head=knn",
        "run TRAIN --head=mlp",
        "run TRAIN --net=discriminative",
        "run TRAIN --balance",
        "run TRAIN --normal=3",
        "classify TRAIN --model MODEL --top=2",
        "classify TRAIN --model MODEL --sort-into=sorted",
        "plot confusion MODEL NEW --out=plot.png",
    ],
)
def test_what_needs_classes_says_so_in_one_line(trained, arguments):
    paths = {"TRAIN": trained.train, "NEW": trained.new, "MODEL": trained.model}

    words = [paths.get(word, word) for word in arguments.split()]

    result = hybridnet("-q", *words, status=1 if words[0] == "plot" else 2)

    [line] = result.stderr.splitlines()
    assert "numbers" in line


def test_the_single_steps_learn_numbers(trained):
    hybridnet("learn-filters", trained.train, "--out", "filters.h5", *flags(SMALL))
    hybridnet("extract", trained.train, "--filters", "filters.h5", "--out", "store.h5")
    hybridnet("train-svm", "store.h5", "--out", "model.h5")

    assert api.evaluate(trained.new, model="model.h5")["r2"] > 0.6


def test_the_regressor_is_the_model_of_run(trained):
    pixels, radii = discs(60)
    regressor = api.ImageRegressor(effort=2, config={"net": "covariance"})

    assert cross_val_score(clone(regressor), pixels, radii, cv=2).min() > 0.8
    regressor.fit(pixels, radii).save("model.h5")

    expected = values_of(trained.model, trained.new)
    loaded = api.load("model.h5")
    assert isinstance(loaded, api.ImageRegressor)
    np.testing.assert_allclose(loaded.predict(trained.pixels), expected[:, 0], atol=1e-3)
    np.testing.assert_allclose(loaded.predict_interval(trained.pixels), expected[:, 1:], atol=1e-3)
