"""Gaussians, mixtures, the Potts field, the chain, and their estimators."""
