"""What is done to the values before classes are fitted."""
