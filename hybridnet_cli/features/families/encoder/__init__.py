"""The Discriminative Encoder and its baselines: the autoencoder, PCA and the pixels."""
