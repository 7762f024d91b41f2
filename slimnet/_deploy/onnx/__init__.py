"""ONNX: `importing` makes a network of a file, and `exporting` a file of a frozen graph."""
