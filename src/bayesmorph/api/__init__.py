"""The three verbs: check the input, fit, label, wrap the result."""
