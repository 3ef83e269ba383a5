"""Folds, held-out scores, and the search for settings. See docs/method.md."""
