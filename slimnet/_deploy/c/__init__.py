"""One C file: a graph becomes a `Program` of steps, whose blocks get places in one arena."""
