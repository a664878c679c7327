"""The default of `segment`."""
