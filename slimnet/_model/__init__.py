"""`Model`: training from arrays, the shrink schedule, reports, files and the command line."""
