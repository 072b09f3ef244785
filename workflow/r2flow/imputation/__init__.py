"""Multiple imputation of the predictors, by a Gibbs sampler that includes the outcome model."""
