"""ONNX: `read` makes a network of a file, and `write` a file of a frozen graph."""
