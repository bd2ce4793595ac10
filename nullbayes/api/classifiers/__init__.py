"""The functions that train, apply and evaluate Naive Bayes classifiers."""
