"""The formats of stored results."""
