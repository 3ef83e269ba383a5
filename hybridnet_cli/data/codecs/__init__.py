"""From an image file's bytes to its pixels."""
