"""Bytes to plain data and back. Nothing here knows what a Graph is."""
