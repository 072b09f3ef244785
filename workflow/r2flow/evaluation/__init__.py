"""Statistics of a fitted model: R², coefficients, effects, predictions, metrics and checks."""
