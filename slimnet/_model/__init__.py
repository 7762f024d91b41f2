"""`Model` and the estimators: training, shrinking, reports and files."""
