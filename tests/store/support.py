"""Ways to damage a file."""

import shutil
from pathlib import Path

import h5py


def flip(path, offset):
    """Flip one bit of a file."""
    content = bytearray(Path(path).read_bytes())
    content[offset] ^= 1
    Path(path).write_bytes(content)


def ruin_chunk(source, name, number):
    """Copy a file to bad.h5, with a flipped bit in one chunk of the named dataset."""
    with h5py.File(shutil.copy(source, "bad.h5")) as file:
        chunk = file[name].id.get_chunk_info(number)
    flip("bad.h5", chunk.byte_offset + chunk.size // 2)
