"""Errors, size limits, file output and process control. No module here contains statistics."""
