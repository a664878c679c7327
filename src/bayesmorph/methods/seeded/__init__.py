"""The default of `segment` when the user has marked some pixels."""
