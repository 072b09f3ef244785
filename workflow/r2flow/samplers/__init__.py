"""The samplers of a posterior: one module for each `base.Sampler`, and the parts that they share.

`posterior.sample_posterior` is the entry point. `registry` lists the samplers, and `choice` selects
the cheapest that supports a model. The PyMC sampler supports every model. The specialized samplers
are faster, and ask a family only for its capabilities.
"""
