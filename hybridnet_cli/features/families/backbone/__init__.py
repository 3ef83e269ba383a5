"""Pretrained backbones, for --pretrained."""
