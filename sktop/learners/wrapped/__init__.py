"""Any scikit-learn classifier, inside OperatingPointClassifier. Free of torch."""
