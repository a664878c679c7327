"""What users get back: the model and its file, the result, its statistics, tables and figure."""
