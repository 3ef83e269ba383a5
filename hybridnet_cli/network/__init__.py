"""PCANet, TFNet and HybridNet: filters, layers, pooling and reduction. See docs/method.md."""
