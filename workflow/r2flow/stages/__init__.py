"""The stages of a study, which both `analyse` and the pipeline run.

Each stage reads the outputs of earlier ones from a `StudyResults`, returns its own, and writes no
file.
"""
