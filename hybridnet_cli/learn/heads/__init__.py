"""Classifiers over rows of features."""
