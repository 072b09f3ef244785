# Snakemake applies this profile automatically.
keep-going: true        # a study that fails does not stop the others
rerun-incomplete: true  # rebuilds the outputs of a killed job
scheduler: greedy       # follows the rules' priorities, and needs no solver
force-use-threads: true # jobs are forks of one preloaded process, not new Snakemake processes
logger: r2flow          # one line for each finished job; logs/snakemake.log has the rest
# All but source-cache, which would need a writable ~/.cache.
shared-fs-usage:
  - input-output
  - persistence
  - software-deployment
  - software-deployment-cache
  - sources
  - storage-local-copies
