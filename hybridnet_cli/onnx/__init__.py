"""This package turns a model into an ONNX graph, and checks that the two agree."""
