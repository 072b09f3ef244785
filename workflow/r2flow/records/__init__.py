"""Enums and immutable records that say what was done and found. They hold facts, not sentences."""
