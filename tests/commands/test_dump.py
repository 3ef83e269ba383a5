"""What `dump` writes, as other programs read it."""

import csv
from io import StringIO

import numpy as np
import pytest
from sklearn.datasets import load_svmlight_file

import hybridnet_cli as api
from hybridnet_cli import HybridNet, HybridNetError
from tests.support import SMALL, dataset, hybridnet, stripes, write_npz


@pytest.mark.parametrize("reduce", [0, 3])
def test_every_format_reads_back(reduce):
    images, labels = stripes()
    names = np.array(["=1+1", "a\tb", "é\nè"])[labels]
    source = write_npz("x.npz", images, names)
    store = api.extract(source, api.learn_filters(source, "f.h5", **SMALL, reduce=reduce), "s.h5")
    features = dataset(store, "features")

    header, *rows = csv.reader(StringIO(hybridnet("dump", store).stdout), "excel-tab")
    assert header[:3] == ["id", "label", "f0"]
    assert [row[0] for row in rows] == dataset(store, "ids")
    assert [row[1] for row in rows[::8]] == ["'=1+1", "a\tb", "é\nè"]
    np.testing.assert_array_equal(np.array([row[2:] for row in rows], features.dtype), features)

    np.testing.assert_array_equal(np.load(api.dump(store, "f.npy")), features, strict=True)
    assert np.load(api.dump(store, "l.npy", only="labels")).tolist() == names.tolist()

    api.dump(store, "f.libsvm", normalize=True)
    dumped, class_indices = load_svmlight_file("f.libsvm", n_features=features.shape[1], dtype="f4")
    wanted = HybridNet(**SMALL, reduce=reduce).fit_transform(images)
    np.testing.assert_array_equal(dumped.toarray(), wanted)
    assert class_indices.tolist() == labels.tolist()
    with pytest.raises(HybridNetError, match="--force"):
        api.dump(store, "f.npy")


def test_predictions_are_dumped_as_classify_prints_them(made):
    api.classify(made.store, made.model, "p.h5")
    table = hybridnet("classify", made.store, "-m", made.model, "--top=2").stdout
    assert hybridnet("dump", "p.h5", "--top=2").stdout == table
