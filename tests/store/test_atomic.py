"""Atomic writes, on file systems that refuse to sync."""

import errno
import os
import stat
from pathlib import Path

import pytest

from hybridnet_cli import HybridNetError
from hybridnet_cli.store.atomic import write_bytes


def refuse_to_sync(monkeypatch, is_refused, error_number):
    def sync(descriptor):
        if is_refused(os.fstat(descriptor).st_mode):
            raise OSError(error_number, os.strerror(error_number))

    monkeypatch.setattr(os, "fsync", sync)


def test_a_folder_that_cannot_be_synced_is_written_to(monkeypatch):
    refuse_to_sync(monkeypatch, stat.S_ISDIR, errno.EINVAL)
    write_bytes(Path("out"), [b"whole"])
    assert Path("out").read_bytes() == b"whole"


def test_a_file_that_cannot_be_synced_is_a_failed_write(monkeypatch):
    refuse_to_sync(monkeypatch, stat.S_ISREG, errno.EIO)
    with pytest.raises(HybridNetError, match="out: it cannot be written"):
        write_bytes(Path("out"), [b"whole"])
    assert not Path("out").exists()


def test_a_file_keeps_a_last_byte_that_ends_a_text_on_windows():
    write_bytes(Path("out"), [b"\r\n\x1a"])
    assert Path("out").read_bytes() == b"\r\n\x1a"
