"""The papers' methods, each with its settings, fit and predictor."""
