"""A model's graph as a value: its ends, its layers, and copies of it in other modes."""
