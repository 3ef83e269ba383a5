"""This package chooses images to check or to label, and writes the page for labelling them."""
