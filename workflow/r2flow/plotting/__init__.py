"""Matplotlib figures of the tables and fits that the stages produce.

A function that plots one figure returns it without using pyplot. `sections` chooses a study's
figures and captions, and `study` renders them.
"""
