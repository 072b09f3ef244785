# Snakemake reads this by itself.
keep-going: true        # a study that fails does not stop the others
rerun-incomplete: true  # what a killed job left is made again
scheduler: greedy       # follows the rules' priorities, and needs no solver
force-use-threads: true # jobs are forks of one warm process, not new Snakemakes
