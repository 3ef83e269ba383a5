"""Training and using a model in memory. Nothing here knows about files or flags."""
