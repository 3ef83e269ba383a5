"""Each way to turn an image into numbers. `base` has the interface."""
