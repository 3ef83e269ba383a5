"""The interface for scikit-learn and torch: arrays in memory, over the stages' own code."""
