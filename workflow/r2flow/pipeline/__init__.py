"""The code behind the Snakefile's rules.

Snakemake evaluates the Snakefile at every start, so only `steps` and `preload`, which run in the
processes of jobs, may import a heavy library at the top level.
"""
