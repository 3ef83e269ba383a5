"""The HTTP servers of `serve` and of the labelling app."""
