# snakemake --profile profiles/slurm
# Each rule asks for its own threads, memory and time.
executor: slurm
jobs: 50
local-cores: 1
latency-wait: 30
# If your cluster needs them:
# default-resources:
#   slurm_account: ...
#   slurm_partition: ...
