"""The four papers' experiments, run through the estimators."""
