"""Predictions, and the figures that score them."""
