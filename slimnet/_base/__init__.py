"""Types, shapes, errors and window arithmetic: what every other package may use."""
