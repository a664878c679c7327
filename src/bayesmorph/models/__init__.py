"""What is believed: emission laws, priors and their estimators."""
