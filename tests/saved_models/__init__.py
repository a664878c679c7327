"""Models saved in each version of the format, in `v1`, `v2` and so on, with the labels that they gave."""
