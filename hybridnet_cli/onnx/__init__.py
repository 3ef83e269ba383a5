"""A model as an ONNX graph: its torch modules, the loops around them, and a check."""
