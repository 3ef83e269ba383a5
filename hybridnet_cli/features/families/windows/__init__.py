"""The families that read whole images, and keep what their most unusual windows show."""
