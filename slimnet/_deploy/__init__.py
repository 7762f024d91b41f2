"""Freezing, and the formats in which models travel to and from other runtimes."""
