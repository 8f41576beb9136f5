"""The estimators. Import them from ``sktop``."""
