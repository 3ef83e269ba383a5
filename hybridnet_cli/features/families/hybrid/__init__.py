"""PCANet, TFNet and HybridNet. See docs/method.md."""
