"""From a frozen graph to an ONNX file. Each module of translations fills `WRITERS`."""
