"""This package chooses images to check or to label, and keeps the labelling app's state."""
