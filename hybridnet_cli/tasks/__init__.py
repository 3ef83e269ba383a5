"""What a model predicts, and everything that depends on it: one `Task` for each kind."""
