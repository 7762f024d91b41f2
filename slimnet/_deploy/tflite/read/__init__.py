"""From a TensorFlow Lite file to a network."""
