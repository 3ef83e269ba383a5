"""A setting is used as given, or a message says that it is not."""

import numpy as np
import pytest

import hybridnet_cli as api
from hybridnet_cli import SettingsError
from hybridnet_cli.settings.commands import declared
from tests.support import SMALL, dataset, stripes, write_npz


def learned_branches(source, **settings):
    filters = api.learn_filters(source, "f.h5", force=True, **settings)
    return api.info(filters)["extractor"]["branches"]


def test_flags_and_files_override_the_branches_of_a_preset(made, tmp_path):
    (tmp_path / "c.toml").write_text("atoms = 8\n")
    for settings in dict(atoms=8), dict(config="c.toml"):
        branches = learned_branches(made.test, preset="objects", reduce=0, **settings)
        assert [branch["atoms"] for branch in branches] == [0, 8, 8, 8]


def test_a_value_in_a_branch_means_what_it_does_as_a_flag(made):
    [branch] = learned_branches(made.test, branch="overlap=25e-2:num-filters=2,3")
    assert branch["overlap"] == 0.25
    assert branch["num_filters"] == [2, 3]
    with pytest.raises(SettingsError, match="--block must be"):
        learned_branches(made.test, branch="block=1-2")


@pytest.mark.parametrize(
    ("settings", "warning"),
    [
        (dict(branch="block=4", block=6), "--block has no effect"),
        (dict(net="patches", atoms=4, smooth=2), "--smooth has no effect"),
        (dict(SMALL, reduce=40), "--reduce 40 keeps only 23"),
        (dict(SMALL, holdout=0.5), "--holdout has no effect"),
    ],
)
def test_a_setting_that_cannot_be_met_gets_a_warning(made, caplog, settings, warning):
    api.run(made.folder, made.test, **settings)
    assert warning in caplog.text


@pytest.mark.parametrize("fusion", ["cells", "mean", "paper"])
def test_each_view_keeps_as_many_components_as_it_can(made, fusion):
    wide_and_narrow = dict(net="pcanet", branch=["num-filters=4,6", "num-filters=2,2"], reduce=20)
    head = dict(head="attn", fusion=fusion, validation=0)
    scores = api.run(made.folder, made.test, **wide_and_narrow, **head)
    views = api.info(scores["model"])["extractor"]["layout"]["views"]
    assert [view["width"] for view in views] == [20, 8]
    assert scores["accuracy"] > 0.9


@pytest.mark.parametrize(
    ("estimator", "command"),
    [
        (api.HybridNet, "learn-filters"),
        (api.DiscriminativeEncoder, "train-encoder"),
        (api.SvmClassifier, "train-svm"),
        (api.KnnClassifier, "train-knn"),
        (api.MlpClassifier, "train-mlp"),
        (api.AttentionClassifier, "train-attn"),
    ],
)
def test_an_estimator_takes_every_flag_that_is_not_about_files(estimator, command):
    about_files = {*declared("extract"), "unlabelled", "plane"} - {"device", "seed", "threads"}
    arguments = {name.removesuffix("_mode") for name in estimator().get_params()}
    assert declared(command).keys() - about_files <= arguments


@pytest.mark.parametrize(
    "settings",
    [
        dict(trials=10**9),
        dict(c=1e-320),
        dict(learning_rate=1e39),
        dict(threads=10**9),
        dict(smooth=10**9),
    ],
)
def test_absurd_numbers_are_refused(made, settings):
    [name] = settings
    flag = "--" + name.replace("_", "-")
    with pytest.raises(SettingsError, match=f"{flag} "):
        api.run(made.folder, **settings)


def test_a_nul_in_a_label_is_spelled_out():
    images, labels = stripes()
    names = np.array(["a\0b", "a", "b"])[labels]
    model = api.run(write_npz("x.npz", images, names), **SMALL)["model"]
    assert dataset(model, "classes") == ["a", r"a\x00b", "b"]
