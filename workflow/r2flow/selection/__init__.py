"""Projection predictive selection (Piironen, Paasiniemi and Vehtari 2020).

`result.select_terms` is the entry point. It runs these steps:

1. `full_search` orders the terms by a forward search on all rows.
2. `search` cross-validates that search, with the predictions of `held_out_predictions`.
3. `smoothing` estimates the optimism of the search from perturbed targets.
4. `curve` tabulates the performance by submodel size and suggests a size.

The *reference* is the fitted model with all terms. A *submodel* has the intercept and a subset of
the terms. The *projection* of a reference draw is the set of submodel parameters that minimizes the
Kullback-Leibler (KL) divergence from the draw's predictions; `projectors.build_projector` chooses
the algorithm. A *target* is the reference prediction that one search approximates, and a *path*
lists term indices in their order of entry.
"""
