"""Adapters to other libraries: Bambi models as input to the selection, and kulprit's search."""
