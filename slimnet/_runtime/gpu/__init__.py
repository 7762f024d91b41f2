"""What only plans on GPUs need: their store, their executor, and division among several."""
