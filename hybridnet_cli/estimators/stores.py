"""A feature store as a lazy array."""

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

    Rows are float32, ready for a classifier, or with `normalize=False` as they are stored.
    `labels` are names, empty where unknown; `targets` are indexes into `classes`, or −1.
    `groups` are names too, or None if the store has none.
    """

    def __init__(self, paths: Paths, normalize: bool = True) -> None:
        shards = [path.absolute() for path in finished_paths(paths)]
        self._store = Store(shards, whole=len(shards) > 1)
        self._normalizing = normalize
        self.shape, self.ndim = (len(self._store), self._store.layout.size), 2
        self.dtype = np.dtype("float32" if self._normalizing else self._store.layout.dtype)
        with self._store:  # No file stays open, for forked workers would share its offset.
            self.ids, self.labels = self._store.ids(), self._store.labels()
            self.groups = self._store.groups()
        self.targets, self.classes = encode_labels(self.labels)

    @cached_property
    def extractor(self) -> Transformer:
        """The fitted transformer that made these features."""
        return as_transformer(load_extractor(self._store.paths[0]))

    def __len__(self) -> int:
        return self.shape[0]

    def __getitem__(self, index: Any) -> Array:
        which, *columns = index if isinstance(index, tuple) else [index]
        one = isinstance(which, int | np.integer)
        rows = np.asarray(range(len(self))[which]) if one else np.arange(len(self))[which]
        features = np.empty((0, self.shape[1]), self.dtype)
        if one:
            features = self._read(rows.reshape(1))
        elif rows.size:
            flat, batch = rows.ravel(), batch_size_for(self._store.layout)
            features = collect(self._read, flat, batch, "reading features")
        if isinstance(which, slice):
            return features[:, *columns]
        return features[np.arange(rows.size).reshape(rows.shape), *columns]

    def _read(self, rows: Array) -> Array:
        with self._store:
            features = self._store.read(rows)
        return self._store.layout.normalize(features) if self._normalizing else features

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> Array:
        return np.asarray(self[:], dtype)

    def dataset(self) -> Any:
        """A torch Dataset of (row, target). Any number of loader workers may share it."""
        from hybridnet_cli.estimators.datasets import Pairs

        return Pairs(self, self.targets)
