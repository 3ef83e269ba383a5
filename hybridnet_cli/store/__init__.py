"""The HDF5 files: their format, fingerprints and atomic writes. docs/format.md is normative."""
