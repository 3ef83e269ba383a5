"""What the heads and the encoder that train in torch have in common."""
