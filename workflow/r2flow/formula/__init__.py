"""The formula language: its grammar, its term algebra and the evaluation of expressions."""
