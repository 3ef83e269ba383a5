"""The library leaves its caller's process as it found it, and keeps to the resources given."""

import multiprocessing
import os

import numpy as np
import pytest
import threadpoolctl
import torch
from PIL import Image

import hybridnet_cli as api
from hybridnet_cli import HybridNetError
from hybridnet_cli.features import reduction
from hybridnet_cli.learn.heads import inputs, knn, svm
from hybridnet_cli.runtime import limits, memory
from hybridnet_cli.runtime.devices import using_torch
from hybridnet_cli.runtime.threads import limit_threads, thread_count
from hybridnet_cli.runtime.training import pieces
from tests.support import stripes, write_npz


def process_state():
    blas = [each["num_threads"] for each in threadpoolctl.threadpool_info()]
    precisions = (
        torch.backends.cuda.matmul.fp32_precision,
        torch.backends.mkldnn.matmul.fp32_precision,
    )
    random = torch.get_rng_state().tolist(), np.random.get_state()[1].tolist()
    return torch.get_num_threads(), blas, precisions, random, Image.MAX_IMAGE_PIXELS


def test_the_callers_settings_come_back_and_change_no_result(made, monkeypatch):
    def scores():
        model = api.train_mlp(made.store, "m.h5", epochs=2, force=True)
        api.load(model).predict(stripes(1)[0])
        return api.classify(made.folder, model, device="cpu:0").scores

    plain, threads = scores(), torch.get_num_threads()
    cuda, onednn = torch.backends.cuda.matmul, torch.backends.mkldnn.matmul
    monkeypatch.setattr(torch.cuda, "manual_seed_all", lambda _: pytest.fail("GPUs were seeded"))
    monkeypatch.setattr(torch.accelerator, "is_available", lambda: True)
    try:
        torch.set_num_threads(3)
        cuda.fp32_precision, onednn.fp32_precision = "tf32", "bf16"
        torch.set_default_dtype(torch.float64)
        before = process_state()
        with torch.inference_mode(), torch.device("meta"):
            np.testing.assert_array_equal(scores(), plain)
        assert (process_state(), torch.get_default_dtype()) == (before, torch.float64)
    finally:
        torch.set_num_threads(threads)
        cuda.fp32_precision = onednn.fp32_precision = "none"
        torch.set_default_dtype(torch.float32)


def test_a_forked_process_trains_and_predicts():
    rows, labels = np.random.default_rng(0).random((64, 2048), "f4"), np.arange(64) % 2

    def work():
        api.MlpClassifier(epochs=1).fit(rows, labels).predict(rows)

    work()
    child = multiprocessing.get_context("fork").Process(target=work)
    child.start()
    child.join(100)
    child.kill()
    assert child.exitcode == 0


def test_threads_follow_omp_num_threads_and_blas_is_never_raised(monkeypatch):
    monkeypatch.setenv("OMP_NUM_THREADS", "1")
    assert thread_count() == 1
    with limit_threads(4):
        blas = threadpoolctl.ThreadpoolController().select(user_api="blas").info()
        assert (thread_count(), {each["num_threads"] for each in blas}) == (4, {1})


@pytest.mark.parametrize(
    ("line", "files"),
    [
        ("0::/job/step", {"job/cpu.max": "250000 100000", "job/step/cpu.max": "max 100000"}),
        ("2:cpu,cpuacct:/job", {"cpu/job/cpu.cfs_quota_us": 300, "cpu/job/cpu.cfs_period_us": 100}),
    ],
)
def test_a_cgroups_cpu_quota_counts(tmp_path, monkeypatch, line, files):
    monkeypatch.setattr(os, "sched_getaffinity", lambda _: range(64), raising=False)
    assert limits.usable_cpus(tmp_path / "elsewhere") == 64
    for name, text in {"../../../proc/self/cgroup": line, **files}.items():
        path = (tmp_path / "sys/fs/cgroup" / name).resolve()
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_text(f"{text}\n")
    assert limits.usable_cpus(tmp_path) == 3


@pytest.mark.parametrize(
    ("head", "settings"),
    [
        ("svm", {}),
        ("svm", dict(loss="squares")),
        ("knn", {}),
        ("mlp", dict(epochs=2, batch_size=128, validation=0)),
        *(
            ("attn", dict(epochs=2, batch_size=128, fusion=f, validation=0))
            for f in ("cells", "mean", "paper")
        ),
    ],
)
def test_no_resource_setting_changes_a_model(large, monkeypatch, head, settings):
    store, train = (
        api.extract(large.images, large.filters, "s.h5", limit=256),
        getattr(api, f"train_{head}"),
    )
    free = api.info(train(store, "free.h5", threads=3, **settings))
    scores = api.classify(store, "free.h5", threads=3).scores
    least = 2 * 256 * 1800 * 4  # k-NN keeps its rows in half of the memory.
    monkeypatch.setattr(knn, "free_memory", lambda *_: least)
    for module in (svm, inputs, reduction):
        monkeypatch.setattr(module, "free_memory", lambda *_: 400_000)
    assert api.info(train(store, "bound.h5", threads=1, **settings)) == free
    np.testing.assert_array_equal(api.classify(store, "bound.h5", threads=1).scores, scores)


def test_an_encoder_does_not_depend_on_the_threads(large):
    settings = dict(limit=256, batch_size=128, epochs=2, force=True)
    one, three = (
        api.info(api.train_encoder(large.images, "e.h5", threads=n, **settings)) for n in (1, 3)
    )
    assert one == three


def test_steps_in_pieces_are_those_of_plain_adamw():
    rows = torch.randn(300, 1100, generator=torch.Generator().manual_seed(0))
    ours = torch.nn.Linear(1100, 500, bias=False)
    plain, mean, square = ours.weight.detach().clone().requires_grad_(), 0, 0
    optimizer = torch.optim.AdamW(ours.parameters(), 1e-3, weight_decay=0.1, fused=True)
    random, sizes = np.random.default_rng(0), []

    def loss_of(some):
        sizes.append(len(some))
        return ours(rows[some]).square().sum(1).mean()

    with using_torch(), limit_threads(2), pieces.piece_threads() as in_threads:
        for step in 1, 2, 3:
            loss = pieces.set_gradients([ours.weight], loss_of, np.arange(300), random, in_threads)
            optimizer.step()
            wanted = (rows @ plain.T).square().sum(1).mean()
            assert (len(sizes), loss) == (2 * step, pytest.approx(wanted.item(), 1e-5))
            [slope] = torch.autograd.grad(wanted, plain)
            mean, square = 0.9 * mean + 0.1 * slope, 0.999 * square + 0.001 * slope**2
            move = mean / (1 - 0.9**step) / ((square / (1 - 0.999**step)).sqrt() + 1e-8)
            plain = plain * (1 - 1e-3 * 0.1) - 1e-3 * move
    assert (ours.weight - plain).abs().mean() < 1e-7


@pytest.mark.parametrize(
    ("train", "settings"),
    [
        (api.train_mlp, dict(hidden=10**15)),
        (api.train_mlp, dict(hidden="300000,300000")),
        (api.train_attn, dict(dim=10**15)),
        (api.train_attn, dict(dim=10**15, fusion="paper")),
        (api.train_encoder, dict(layers=[10**15, 8])),
    ],
)
def test_layers_that_no_memory_holds_are_refused(made, monkeypatch, train, settings):
    monkeypatch.setattr(memory, "usable_memory", lambda: 2**35)
    source = write_npz("x.npz", *stripes()) if train is api.train_encoder else made.store
    with pytest.raises(HybridNetError, match=f"GiB; lower --{next(iter(settings))}"):
        train(source, "out.h5", **settings)
