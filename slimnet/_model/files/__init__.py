"""Models to and from files: our own, and other runtimes'."""
