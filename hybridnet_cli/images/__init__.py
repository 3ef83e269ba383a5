"""Sources of images and labels, one module a format, and preprocessing."""
