"""PCANet, TFNet and HybridNet, which docs/method.md describes."""
