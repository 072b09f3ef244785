"""Laplace approximations and linear solvers that the samplers, selection and imputation share."""
