"""The families, each of which is one way to turn an image into numbers.

`base` has their interface.
"""
