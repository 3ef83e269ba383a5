"""`FeatureStore` presents a feature store as an array that is read on demand."""

from functools import cached_property
from typing import Any

import numpy as np

from hybridnet_cli.data.tables.names import encode_labels
from hybridnet_cli.estimators.extractors import Transformer, as_transformer
from hybridnet_cli.features.vectors import batch_size_for
from hybridnet_cli.pipeline.reading import finished_paths
from hybridnet_cli.runtime.arrays import Array
from hybridnet_cli.runtime.threads import collect
from hybridnet_cli.settings.fields import Paths
from hybridnet_cli.store.models import load_extractor
from hybridnet_cli.store.stores import Store


class FeatureStore:
    """One or more stores as an array N×D, whose rows are read when they are indexed.

    The features are float32 and ready for a classifier. With `normalize=False`, they are as stored.

    Attributes:
        ids: The name of each image.
        labels: The label of each image, or an empty string if it has none.
        classes: The distinct labels.
        targets: The index of each image's label in `classes`, or −1 if it has none.
        groups: The name of each image's group. None if the store has no groups.
    """

    def __init__(self, paths: Paths, normalize: bool = True) -> None:
        shards = [path.absolute() for path in finished_paths(paths)]
        self._store = Store(shards, complete=len(shards) > 1)
        self._normalizing = normalize
        self.shape = len(self._store), self._store.layout.size
        self.ndim = 2
        self.dtype = np.dtype("float32" if normalize else self._store.layout.dtype)

        with self._store:  # No file stays open, because forked workers would share its offset.
            self.ids = self._store.ids()
            self.labels = self._store.labels()
            self.groups = self._store.groups()
        self.targets, self.classes = encode_labels(self.labels)

    @cached_property
    def extractor(self) -> Transformer:
        """The fitted transformer that made these features."""
        return as_transformer(load_extractor(self._store.paths[0]))

    def __len__(self) -> int:
        return self.shape[0]

    def __getitem__(self, index: Any) -> Array:
        row_key, *column_keys = index if isinstance(index, tuple) else [index]
        if isinstance(row_key, int | np.integer):
            rows = np.asarray(range(len(self))[row_key])
            features = self._read(rows.reshape(1))
        else:
            rows = np.arange(len(self))[row_key]
            features = self._read_in_batches(rows.ravel())

        # NumPy pairs an array of rows with an array of columns, but not a slice of rows. So the
        # rows that were read are indexed with the same kind of key as the caller's.
        if isinstance(row_key, slice):
            return features[:, *column_keys]
        positions = np.arange(rows.size).reshape(rows.shape)
        return features[positions, *column_keys]

    def _read_in_batches(self, indices: Array) -> Array:
        if not len(indices):
            return np.empty((0, self.shape[1]), self.dtype)
        batch_size = batch_size_for(self._store.layout)
        return collect(self._read, indices, batch_size, "reading features")

    def _read(self, indices: Array) -> Array:
        with self._store:
            features = self._store.read(indices)
        return self._store.layout.normalize(features) if self._normalizing else features

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> Array:
        return np.asarray(self[:], dtype)

    def dataset(self) -> Any:
        """Return a torch Dataset of (features, target). A DataLoader's workers may share it."""
        from hybridnet_cli.estimators.datasets import FeatureDataset

        return FeatureDataset(self, self.targets)
