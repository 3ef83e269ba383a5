"""Gradient descent in torch, shared by the neural heads and the encoders."""
