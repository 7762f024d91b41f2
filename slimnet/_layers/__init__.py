"""Slim: argument scopes, layers, losses, and the functions that find and load variables."""
