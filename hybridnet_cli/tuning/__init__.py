"""Choosing settings from the training images alone. See docs/method.md."""
