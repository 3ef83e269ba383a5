"""The Discriminative Encoder and its baselines, which are the autoencoder, PCA and the pixels."""
