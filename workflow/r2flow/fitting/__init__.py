"""The fit of one model: sampling with retries, convergence diagnostics and cross-validation."""
