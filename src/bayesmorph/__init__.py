"""Fast, unsupervised Bayesian segmentation."""
