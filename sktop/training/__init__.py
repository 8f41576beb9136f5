"""The training loop behind the three neural estimators. Internal."""
