"""The parts that a model file may hold. Every module here is imported, and calls `schema.declare`."""
