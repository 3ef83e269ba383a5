"""From images to rows of features: the extractor, its families and their views."""
