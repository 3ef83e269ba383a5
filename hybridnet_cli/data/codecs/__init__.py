"""Decoders turn the bytes of an image file into pixels, with one module for each format."""
