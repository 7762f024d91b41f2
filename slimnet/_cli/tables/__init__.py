"""Reads a CSV file as a network's inputs and targets."""
