"""Typed records of what r2flow observed in a table or decided about it.

A record holds facts and no sentence; `r2flow.reporting.note_text` renders it. This package imports
no other part of r2flow. The kinds, field names and enum values are stored in about.json, so
changing one requires a new format in `r2flow.storage.data_summary`.
"""
