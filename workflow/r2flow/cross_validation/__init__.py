"""Leave-one-out (LOO) cross-validation of rows or clusters, by importance sampling and refits."""
