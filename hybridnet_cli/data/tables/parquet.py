"""This module reads Parquet files, with the types that Hugging Face gives to their columns."""

import json
from collections.abc import Iterator
from typing import IO, Any

from hybridnet_cli.data.tables.cells import CellRows, cell_text
from hybridnet_cli.errors import require_extra

# This many images are read at a time. More would be a little quicker, and take more memory.
BATCH_IMAGES = 32
BUFFER_BYTES = 2**20  # Without a buffer, pyarrow reads a whole row group's images at once.


class ParquetTable:
    """An open Parquet file. Its columns hold either the bytes of files, or values for cells."""

    def __init__(self, name: str, file: IO[bytes]) -> None:
        require_extra("parquet", f"{name}: reading Parquet")
        from pyarrow.parquet import ParquetFile

        self._file = ParquetFile(file, buffer_size=BUFFER_BYTES, pre_buffer=False)
        schema = self._file.schema_arrow
        self.file_columns = [field.name for field in schema if _holds_files(field.type)]
        self.value_columns = [title for title in schema.names if title not in self.file_columns]

        about = json.loads((schema.metadata or {}).get(b"huggingface", "{}"))
        features = about.get("info", {}).get("features", {})
        # Such a column has numbers, each of which is the index of a name. −1 means no label.
        self.class_names: dict[str, list[str]] = {
            title: feature["names"]
            for title, feature in features.items()
            if isinstance(feature, dict) and "names" in feature
        }

    def cell_rows(self) -> CellRows:
        """Yield the titles of the columns of values, and then their cells in each row."""
        yield self.value_columns
        for record in self._file.read(self.value_columns).to_pylist():
            yield [self._cell(title, record[title]) for title in self.value_columns]

    def _cell(self, title: str, value: Any) -> str:
        if title in self.class_names and isinstance(value, int):
            return self.class_names[title][value] if value >= 0 else ""
        return cell_text(value)

    def files(self, column: str) -> Iterator[bytes]:
        """Yield the bytes of each row's file. They are empty where the row has only a path."""
        for batch in self._file.iter_batches(BATCH_IMAGES, columns=[column], use_threads=False):
            for value in batch.column(0).to_pylist():
                yield (value["bytes"] if isinstance(value, dict) else value) or b""


def _holds_files(column_type: Any) -> bool:
    """Return whether a column has bytes, alone or in a record as Hugging Face saves an image."""
    from pyarrow import types

    if types.is_struct(column_type):
        return column_type.get_field_index("bytes") >= 0
    return types.is_binary(column_type) or types.is_large_binary(column_type)
