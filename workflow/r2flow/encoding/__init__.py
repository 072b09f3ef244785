"""The design matrix of a formula's terms, and the encoder that reproduces it for new rows."""
