"""TEMPORARY."""

from sktop.estimators.threshold_networks import DeepTopPushClassifier as DeepTopPushClassifier
