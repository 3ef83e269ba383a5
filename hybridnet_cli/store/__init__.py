"""Saving, loading and caching what the core makes. docs/format.md defines the files."""
