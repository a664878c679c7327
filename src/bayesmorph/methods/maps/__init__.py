"""The defaults of `clean` and `refine`."""
