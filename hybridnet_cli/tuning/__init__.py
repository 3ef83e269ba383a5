"""Choosing settings from the training images alone."""
