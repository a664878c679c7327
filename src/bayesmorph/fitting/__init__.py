"""What every method is given to fit, and the contract that it keeps."""
