"""Families that read whole images, and keep what their most telling windows show."""
