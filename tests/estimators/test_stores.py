"""`FeatureStore`, as an array and as a torch Dataset."""

import h5py
import numpy as np
import pytest
import torch
from torch.utils.data import DataLoader

import hybridnet_cli as api
from tests.support import dataset, needs_posix, stripes


@pytest.mark.parametrize(
    "index",
    [
        3,
        -1,
        np.s_[2:9:3],
        np.s_[::-1],
        np.s_[5:5],
        [4, 4, 1],
        np.arange(24) % 5 == 0,
        np.s_[2, 7],
        np.s_[1:3, 5:9],
        np.s_[[1, 2], [3, 4]],
        np.s_[:, [0, 9]],
    ],
)
def test_a_store_is_indexed_like_its_array(made, index):
    features = api.FeatureStore(made.store, normalize=False)[index]
    np.testing.assert_array_equal(features, dataset(made.store, "features")[index], strict=True)


def test_shards_open_as_one_store_with_ids_and_labels(made):
    shards = [api.extract(made.folder, made.filters, f"{n}.h5", shard=(n, 2)) for n in (1, 0)]
    store = api.FeatureStore(shards)
    assert store.ids == dataset(made.store, "ids")
    assert store.labels.tolist() == [store.classes[k] for k in dataset(made.store, "labels")]
    np.testing.assert_allclose(np.square(store).sum(axis=1), 2, rtol=1e-5)
    with pytest.raises(IndexError):
        store[24]


@pytest.mark.parametrize(
    "start",
    [pytest.param("fork", marks=needs_posix), pytest.param("spawn", marks=pytest.mark.slow)],
)
def test_loader_workers_share_a_store(made, start):
    store = api.FeatureStore(made.store)
    wanted = store[:]
    loader = DataLoader(store.dataset(), 5, num_workers=2, multiprocessing_context=start)
    batches = list(loader)
    features = torch.cat([batch[0] for batch in batches])
    targets = torch.cat([batch[1] for batch in batches])
    np.testing.assert_array_equal(features, wanted)
    np.testing.assert_array_equal(targets, store.targets)


def test_a_file_that_the_caller_has_open_is_still_read(made):
    with h5py.File("own.h5", "w") as file:
        file["images"] = stripes()[0]
    with h5py.File(made.store) as store, h5py.File("own.h5"):
        assert api.FeatureStore(made.store).shape == store["features"].shape
        assert len(api.classify("own.h5", made.model).ids) == 24
