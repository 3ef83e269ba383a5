"""PCANet, TFNet and HybridNet, which docs/features.md describes."""
