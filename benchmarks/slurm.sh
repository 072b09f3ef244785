#!/usr/bin/env bash
# Starts a one-node SLURM on loopback, runs two studies through it and locally, compares their
# tables, and stops it. Needs root, Debian's slurm-wlm and munge, and the activated .venv.
set -euo pipefail
repository_directory=$(cd "$(dirname "$0")/.." && pwd)
work_directory=$(mktemp -d)
chmod 755 "$work_directory"
export SLURM_CONF=$work_directory/slurm.conf

# Stop each daemon that this script started, by the ID in its PID file.
stop_daemons() {
  local daemon
  for daemon in slurmd slurmctld munged; do
    if [ -f "$work_directory/$daemon.pid" ]; then
      kill "$(cat "$work_directory/$daemon.pid")" || true
    fi
  done
}
trap stop_daemons EXIT

mungekey --create --keyfile="$work_directory/munge.key"
munged --force --key-file="$work_directory/munge.key" --socket="$work_directory/munge.socket" \
  --pid-file="$work_directory/munged.pid" --log-file="$work_directory/munged.log" \
  --seed-file="$work_directory/munged.seed"
mkdir "$work_directory/state" "$work_directory/spool"
cat >"$SLURM_CONF" <<EOF
ClusterName=loopback
SlurmctldHost=localhost(127.0.0.1)
CommunicationParameters=NoCtldInAddrAny,NoInAddrAny
SlurmUser=root
AuthInfo=socket=$work_directory/munge.socket
StateSaveLocation=$work_directory/state
SlurmdSpoolDir=$work_directory/spool
SlurmctldPidFile=$work_directory/slurmctld.pid
SlurmdPidFile=$work_directory/slurmd.pid
SlurmctldLogFile=$work_directory/slurmctld.log
SlurmdLogFile=$work_directory/slurmd.log
ProctrackType=proctrack/linuxproc
TaskPlugin=task/none
MpiDefault=none
SelectType=select/cons_tres
SelectTypeParameters=CR_CPU_Memory
SchedulerParameters=batch_sched_delay=0
MinJobAge=43200
NodeName=localhost NodeAddr=127.0.0.1 CPUs=2 RealMemory=8000
PartitionName=main Nodes=localhost Default=YES State=UP
EOF

# Snakemake's SLURM plugin unsets SLURM_* for its jobs, and without SLURM_CONF srun would query DNS
# for a configuration. This wrapper sets it again.
mkdir "$work_directory/bin"
printf '#!/bin/sh\nSLURM_CONF=%s exec %s "$@"\n' "$SLURM_CONF" "$(command -v srun)" \
  >"$work_directory/bin/srun"
chmod +x "$work_directory/bin/srun"
export PATH=$work_directory/bin:$PATH

slurmctld
slurmd -N localhost
startup_timeout_seconds=30
for _ in $(seq "$startup_timeout_seconds"); do
  if sinfo -h -o %t | grep -q idle; then
    break
  fi
  sleep 1
done

# Usage: run_studies NAME [SNAKEMAKE_OPTION ...]. Run both studies in the subdirectory NAME.
run_studies() {
  local name=$1
  shift
  local log_file=$work_directory/$name.log
  if ! snakemake --snakefile "$repository_directory/Snakefile" \
    --directory "$work_directory/$name" "$@" -- \
    results/simulated/report.html results/toy/report.html >"$log_file" 2>&1; then
    tail -40 "$log_file"
    exit 1
  fi
}

# The cluster's jobs start from one empty compile cache, and the local run then reads it.
export PYTENSOR_FLAGS=base_compiledir=$work_directory/compiled
run_studies cluster --profile "$repository_directory/profiles/slurm" --slurm-status-command squeue \
  --slurm-init-seconds-before-status-checks 3 --seconds-between-status-checks 3
run_studies local --cores 2

table_paths=$(cd "$work_directory/local" && find results -name '*.csv')
for table_path in $table_paths; do
  cmp "$work_directory/local/$table_path" "$work_directory/cluster/$table_path"
done
job_count=$(squeue -h -t completed | wc -l)
table_count=$(wc -l <<<"$table_paths")
echo "$job_count SLURM jobs; $table_count tables identical to the local run's."
