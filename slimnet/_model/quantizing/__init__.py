"""`Model.quantize`, and the part of a run that trains with the rounding in place."""
