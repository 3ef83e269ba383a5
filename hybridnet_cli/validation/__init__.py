"""How images are split for scoring, and the statistics of the scores."""
