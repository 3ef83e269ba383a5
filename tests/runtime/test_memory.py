"""What does not fit in memory goes to disk, and that changes no result."""

import logging

import numpy as np
import pytest

import hybridnet_cli as api
from hybridnet_cli import HybridNetError
from hybridnet_cli.features import packed, reduction
from hybridnet_cli.learn.heads import inputs, svm
from hybridnet_cli.runtime.memory import Spool
from tests.support import hybridnet


@pytest.mark.parametrize("free_bytes", [0, 400_000])
@pytest.mark.parametrize(
    ("train", "settings"), [(api.train_svm, {}), (api.train_mlp, {"epochs": 1})]
)
def test_the_model_does_not_depend_on_the_memory(
    large, monkeypatch, caplog, train, settings, free_bytes
):
    store = api.extract(large.images, large.filters, "s.h5", limit=400)
    unlimited = train(store, "unlimited.h5", **settings)

    for module in (svm, inputs, reduction):
        monkeypatch.setattr(module, "free_memory", lambda *_: free_bytes)
    monkeypatch.setattr(packed, "BUFFER_VALUES", 5000)
    caplog.set_level(logging.INFO, "hybridnet")
    limited = train(store, "limited.h5", **settings)

    assert "the features do not all fit in memory" in caplog.text
    assert api.info(limited) == api.info(unlimited)


def test_a_spool_gives_its_items_from_memory_and_disk():
    values = np.random.default_rng(0).random((50, 7), np.float32)
    spool = Spool(capacity=20, shape=(7,), dtype=np.float32)
    for part in np.array_split(values, 6):
        spool.append(part)
    assert len(spool.in_memory) == 20
    np.testing.assert_array_equal(spool[np.arange(50)[::-1]], values[::-1])


def test_too_little_memory_says_how_much_is_needed(made):
    result = hybridnet("train-svm", made.store, "-o", "m.h5", "--memory=50M", status=1)
    assert "has 50M; raise --memory" in result.stderr
    with pytest.raises(HybridNetError, match="such as 500M"):
        api.train_svm(made.store, "m.h5", memory="2")
