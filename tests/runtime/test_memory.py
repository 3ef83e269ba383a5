import logging

import numpy as np
import pytest

import hybridnet_cli as api
from hybridnet_cli import HybridNetError
from hybridnet_cli.features import packed, reduction
from hybridnet_cli.learn.heads import inputs, svm
from hybridnet_cli.runtime import limits, memory
from tests.support import hybridnet


@pytest.mark.parametrize(
    ("line", "files"),
    [
        ("0::/job/step", {"job/memory.max": 2**28, "job/step/memory.max": "max"}),
        ("4:memory:/job", {"memory/job/memory.limit_in_bytes": 2**28}),
    ],
)
def test_a_cgroups_limit_counts(tmp_path, line, files):
    assert limits.usable_memory(tmp_path) > 2**28
    for name, text in {"../../../proc/self/cgroup": line, **files}.items():
        path = (tmp_path / "sys/fs/cgroup" / name).resolve()
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_text(f"{text}\n")
    assert limits.usable_memory(tmp_path) == 2**28


@pytest.mark.parametrize("room", [0, 400_000])
@pytest.mark.parametrize(
    ("train", "settings"), [(api.train_svm, {}), (api.train_mlp, {"epochs": 1})]
)
def test_the_model_does_not_depend_on_the_memory(large, monkeypatch, caplog, train, settings, room):
    store = api.extract(large.images, large.filters, "s.h5", limit=400)
    free = api.info(train(store, "free.h5", **settings))
    for module in (svm, inputs, reduction):
        monkeypatch.setattr(module, "free_memory", lambda *_: room)
    monkeypatch.setattr(packed, "STAGE_VALUES", 5000)
    caplog.set_level(logging.INFO, "hybridnet")
    assert api.info(train(store, "bound.h5", **settings)) == free
    assert "the rows exceed the memory" in caplog.text


def test_a_spool_gives_its_rows_from_memory_and_disk():
    values = np.random.default_rng(0).random((50, 7), np.float32)
    table = memory.Spool(20, (7,), np.float32)
    for some in np.array_split(values, 6):
        table.append(some)
    assert len(table.in_memory) == 20
    np.testing.assert_array_equal(table[np.arange(50)[::-1]], values[::-1])


def test_too_little_memory_says_how_much_is_needed(made):
    said = hybridnet("train-svm", made.store, "-o", "m.h5", "--memory=50M", status=1).stderr
    assert "has 50M; raise --memory" in said
    with pytest.raises(HybridNetError, match="such as 500M"):
        api.train_svm(made.store, "m.h5", memory="2")
