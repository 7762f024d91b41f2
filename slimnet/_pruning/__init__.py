"""Which channels of a graph go together, what they cost, and how they are cut out."""
