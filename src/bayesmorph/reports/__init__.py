"""From a class map to the numbers in a report: its objects, and its classes' areas with their margins."""
