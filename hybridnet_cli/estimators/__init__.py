"""The interface for scikit-learn and torch. It works on arrays in memory."""
