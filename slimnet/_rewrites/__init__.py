"""Ways to turn one graph into another: copying, specializing to fed shapes, and fusing."""
