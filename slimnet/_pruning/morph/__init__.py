"""MorphNet: regularizers that price each channel, on groups found by handlers of ops."""
