"""TEMPORARY."""

from sktop.estimators.threshold_networks import RankRegClassifier as RankRegClassifier
