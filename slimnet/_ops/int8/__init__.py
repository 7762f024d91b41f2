"""Integer inference, with the bits of TensorFlow Lite Micro. `layers` describes the form."""
