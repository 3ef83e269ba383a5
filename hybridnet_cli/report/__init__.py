"""This package presents results to people: as summaries, advice, figures and HTML pages."""
