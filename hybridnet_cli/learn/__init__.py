"""From features and labels to a model. See docs/method.md."""
