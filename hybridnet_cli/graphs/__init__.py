"""A model as an ONNX graph: `modules` and `windows` in torch, and `assembly` around them."""
