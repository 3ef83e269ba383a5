"""The library leaves its caller's process as it found it, and keeps to the resources given."""

import multiprocessing

import numpy as np
import pytest
import threadpoolctl
import torch
from PIL import Image

import hybridnet_cli as api
from hybridnet_cli.features import reduction
from hybridnet_cli.learn.heads import inputs, knn, svm
from hybridnet_cli.runtime.threads import limit_threads, thread_count
from tests.support import needs_posix, stripes


def process_state():
    """Return the global settings and generators that a library might be tempted to change."""
    return {
        "torch threads": torch.get_num_threads(),
        "library threads": [pool["num_threads"] for pool in threadpoolctl.threadpool_info()],
        "default type": torch.get_default_dtype(),
        "CUDA precision": torch.backends.cuda.matmul.fp32_precision,
        "CPU precision": torch.backends.mkldnn.matmul.fp32_precision,
        "torch generator": torch.get_rng_state().tolist(),
        "NumPy generator": np.random.get_state()[1].tolist(),
        "Pillow's limit": Image.MAX_IMAGE_PIXELS,
    }


def test_the_callers_settings_come_back_and_change_no_result(made, monkeypatch):
    def train_and_score():
        model = api.train_mlp(made.store, "m.h5", epochs=2, force=True)
        api.load(model).predict(stripes(1)[0])
        return api.classify(made.folder, model, device="cpu:0").scores

    expected_scores = train_and_score()
    old_thread_count = torch.get_num_threads()
    monkeypatch.setattr(torch.cuda, "manual_seed_all", lambda _: pytest.fail("GPUs were seeded"))
    monkeypatch.setattr(torch.accelerator, "is_available", lambda: True)
    try:
        torch.set_num_threads(3)
        torch.backends.cuda.matmul.fp32_precision = "tf32"
        torch.backends.mkldnn.matmul.fp32_precision = "bf16"
        torch.set_default_dtype(torch.float64)
        state_before = process_state()
        with torch.inference_mode(), torch.device("meta"):
            np.testing.assert_array_equal(train_and_score(), expected_scores)
        assert process_state() == state_before
    finally:
        torch.set_num_threads(old_thread_count)
        torch.backends.cuda.matmul.fp32_precision = "none"
        torch.backends.mkldnn.matmul.fp32_precision = "none"
        torch.set_default_dtype(torch.float32)


@needs_posix
def test_a_forked_process_trains_and_predicts():
    features = np.random.default_rng(0).random((64, 2048), "f4")
    labels = np.arange(64) % 2

    def train_and_predict():
        api.MlpClassifier(epochs=1).fit(features, labels).predict(features)

    train_and_predict()
    child = multiprocessing.get_context("fork").Process(target=train_and_predict)
    child.start()
    child.join(100)
    child.kill()
    assert child.exitcode == 0


def test_threads_follow_omp_num_threads_and_blas_is_never_raised(monkeypatch):
    monkeypatch.setenv("OMP_NUM_THREADS", "1")
    assert thread_count() == 1
    with limit_threads(4):
        assert thread_count() == 4
        blas_pools = threadpoolctl.ThreadpoolController().select(user_api="blas").info()
        assert {pool["num_threads"] for pool in blas_pools} == {1}


BRIEF_TRAINING = dict(epochs=2, batch_size=128, validation=0)


@pytest.mark.parametrize(
    ("head", "settings"),
    [
        ("svm", {}),
        ("svm", dict(loss="squares")),
        ("knn", {}),
        ("mlp", BRIEF_TRAINING),
        ("attn", dict(BRIEF_TRAINING, fusion="cells")),
        ("attn", dict(BRIEF_TRAINING, fusion="mean")),
        ("attn", dict(BRIEF_TRAINING, fusion="paper")),
    ],
)
def test_no_resource_setting_changes_a_model(large, monkeypatch, head, settings):
    store = api.extract(large.images, large.filters, "s.h5", limit=256)
    train = getattr(api, f"train_{head}")
    unlimited = train(store, "unlimited.h5", threads=3, **settings)
    expected_scores = api.classify(store, unlimited, threads=3).scores

    min_knn_bytes = 2 * 256 * 1800 * 4  # k-NN keeps its training inputs in half of the memory.
    monkeypatch.setattr(knn, "free_memory", lambda *_: min_knn_bytes)
    for module in (svm, inputs, reduction):
        monkeypatch.setattr(module, "free_memory", lambda *_: 400_000)
    limited = train(store, "limited.h5", threads=1, **settings)

    assert api.info(limited) == api.info(unlimited)
    np.testing.assert_array_equal(api.classify(store, limited, threads=1).scores, expected_scores)


def test_an_encoder_does_not_depend_on_the_threads(large):
    settings = dict(limit=256, batch_size=128, epochs=2)
    on_one_thread = api.train_encoder(large.images, "one.h5", threads=1, **settings)
    on_three_threads = api.train_encoder(large.images, "three.h5", threads=3, **settings)
    assert api.info(on_one_thread) == api.info(on_three_threads)
