"""From an ONNX file to a network. Each module of translations fills `TRANSLATIONS`."""
