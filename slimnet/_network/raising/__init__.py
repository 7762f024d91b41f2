"""Raises what a graph spells out in ordinary ops to single ones.

Each *finder* starts from one type of op, and says what the ops around it compute. None changes a
variable, or a result by more than rounding.
"""
