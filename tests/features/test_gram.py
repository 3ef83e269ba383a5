"""A Gram matrix does not depend on the memory or on the threads."""

import numpy as np

from hybridnet_cli.features.gram import gram_of_packed
from hybridnet_cli.features.packed import PackedVectors
from hybridnet_cli.features.vectors import ArrayFeatures
from hybridnet_cli.features.views import Layout
from hybridnet_cli.runtime.threads import limit_threads


def test_the_gram_of_packed_vectors_is_the_same_from_disk_and_on_any_threads():
    vectors = np.random.default_rng(0).normal(size=(450, 9000)).clip(0)
    features = ArrayFeatures(vectors.astype("f4"), Layout.plain("code", 9000))
    with limit_threads(1):
        from_memory = gram_of_packed(PackedVectors(features))
    with limit_threads(3):
        from_disk = gram_of_packed(PackedVectors(features, memory=0))
    np.testing.assert_allclose(from_memory, vectors @ vectors.T, rtol=1e-5)
    np.testing.assert_array_equal(from_disk, from_memory)
