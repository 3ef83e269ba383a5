"""`Model`, on images in memory."""

import pickle
from pathlib import Path

import numpy as np
import pytest

from hybridnet_cli import HybridNetError, SettingsError
from hybridnet_cli.data.dataset import Dataset
from hybridnet_cli.features.extractor import FeatureTable
from hybridnet_cli.features.vectors import ArrayFeatures
from hybridnet_cli.learn.training import train
from hybridnet_cli.settings.heads import KnnSettings
from hybridnet_cli.settings.network import BlendSettings
from hybridnet_cli.settings.results import PredictSettings
from hybridnet_cli.store.models import load_model, save_model
from hybridnet_cli.tasks.pass_fail import PassFail
from tests.learn.support import prepare
from tests.support import stripes

SPOT = 40, 24  # x and y
SPATIAL = dict(effort=0, blend=BlendSettings(branch="net=windows:detectors=32"))


def plates(count, seed):
    """Grainy plates, of which the second half have a striped patch around SPOT."""
    pixels = np.random.default_rng(seed).normal(128, 12, (2 * count, 64, 64)).astype("u1")
    pixels[count:, 16:32, 32:48] = stripes(count, (16, 16), classes=1, seed=seed)[0]
    return pixels, np.repeat(["good", "spot"], count)


NEW = Dataset.from_arrays(*plates(2, seed=1))


@pytest.fixture(scope="module", params=["classes", "pass or fail"])
def model(request):
    task = PassFail.for_training(["good", "spot"], "good") if request.param != "classes" else None
    return train(*prepare(*plates(12, seed=0), task, **SPATIAL))


def test_it_labels_new_images_alone_or_together(model):
    together = model.predict(NEW)
    assert together.labels == together.truth == ["good", "good", "spot", "spot"]
    assert together.ids == ["X:0", "X:1", "X:2", "X:3"]
    alone = model.predict(NEW[3:])
    np.testing.assert_allclose(alone.scores, together.scores[3:], atol=1e-5)


def test_features_that_were_computed_earlier_give_the_same_scores(model):
    features = ArrayFeatures(model.extractor.transform(NEW), model.layout)
    table = FeatureTable.of_features(NEW, features)
    np.testing.assert_array_equal(model.predict(table).scores, model.predict(NEW).scores)


def test_it_declines_a_blank_frame_unless_told_not_to(model):
    blank = Dataset.from_arrays(np.full((1, 64, 64), 128, "u1"))
    declined = model.predict(blank)
    assert (declined.labels, declined.reasons) == ([""], ["blank"])
    assert model.predict(blank, PredictSettings(reject=False)).labels[0] in model.task.classes


def test_it_explains_a_fault_by_its_place(model):
    [heat_map] = model.explain(NEW[3:])
    assert heat_map.size == heat_map.heat.shape == (64, 64)
    assert np.abs(np.subtract(heat_map.strongest_point, SPOT)).max() <= 10
    points = model.predict(NEW[3:], PredictSettings(where=True)).points
    assert points.tolist() == [list(heat_map.strongest_point)]
    with pytest.raises(SettingsError, match="no class 'dent'"):
        model.explain(NEW[3:], ["dent"])


def test_it_is_the_same_after_saving_or_pickling(model):
    save_model(model, Path("model.h5"))
    for copy in load_model(Path("model.h5")), pickle.loads(pickle.dumps(model)):
        assert copy.fingerprint == model.fingerprint
        assert (copy.task.name, copy.task.normal) == (model.task.name, model.task.normal)
        np.testing.assert_array_equal(copy.predict(NEW).scores, model.predict(NEW).scores)


def test_a_loaded_model_needs_its_file_no_more(model):
    save_model(model, Path("model.h5"))
    loaded = load_model(Path("model.h5"))
    Path("model.h5").unlink()
    assert loaded.predict(NEW).labels == NEW.labels.tolist()


def test_an_option_that_the_head_cannot_serve_is_refused():
    model = train(*prepare(*plates(6, seed=0), head=KnnSettings(), **SPATIAL))
    with pytest.raises(HybridNetError, match="heat map needs a model with the SVM head"):
        model.explain(NEW)
    with pytest.raises(HybridNetError, match="--attention needs a model from train-attn"):
        model.predict(NEW, PredictSettings(attention=True))


def test_a_saved_model_explains_views_that_share_a_pretrained_network(tiny_models):
    network = f"net=backbone:model={tiny_models['resnet']}"
    blend = BlendSettings(branch=[network, f"{network}:cells=grid"])
    model = train(*prepare(*plates(4, seed=0), effort=0, blend=blend))
    save_model(model, Path("model.h5"))
    [expected] = model.explain(NEW[3:], ["spot"])
    [heat_map] = load_model(Path("model.h5")).explain(NEW[3:], ["spot"])
    assert np.ptp(heat_map.heat) > 0
    np.testing.assert_allclose(heat_map.heat, expected.heat, atol=1e-6)
