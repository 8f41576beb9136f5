"""Any scikit-learn classifier, inside one of the two wrappers. Free of torch."""
