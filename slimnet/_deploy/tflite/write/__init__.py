"""From a frozen graph to a TensorFlow Lite file."""
