"""This package does gradient descent in torch, for both the neural heads and the encoders."""
