"""The compiler of plans: specializes a graph for its shapes, and fuses its ops."""
