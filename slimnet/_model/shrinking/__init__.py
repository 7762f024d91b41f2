"""Changes a trained model's widths: when to cut, what, and how to make up for it."""
