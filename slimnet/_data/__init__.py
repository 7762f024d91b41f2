"""Users' examples: checking them, naming their columns, and serving them in batches."""
