#!/usr/bin/env bash
# sbatch --nodes N caravan.sbatch CLUSTER_FILE [FLAG...]: a worker for each task, and the coordinator on the first node.
# The nodes must share the home folder, in which the coordinator leaves the credentials. See docs/operating.md.

#SBATCH --job-name=caravan
#SBATCH --ntasks-per-node=1
#SBATCH --exclusive
#SBATCH --mem=0
#SBATCH --no-kill
# Lets running requests finish before the time limit.
#SBATCH --signal=B:TERM@90

set -euo pipefail

# Not the host's name, which on the host itself often stands for a loopback address.
read -r address _ < <(hostname --all-ip-addresses)
export JOIN=${JOIN:-$address:7400}
export CREDENTIALS=$HOME/.local/state/caravan/slurm/$JOIN # apart from those of other jobs that run now

# Slurm restarts no task, so each restarts its own worker. They end with the job, and the job with the coordinator.
# shellcheck disable=SC2016 # each task has its own values
srun --cpu-bind=none --propagate=NONE --no-kill --wait=0 bash -c '
  until caravan worker --join "$JOIN" --node "$SLURMD_NODENAME" --index "$SLURM_LOCALID" --credentials "$CREDENTIALS"
  do sleep 5; done' &

exec caravan coordinator "$@" --cluster-listen "$JOIN" --credentials "$CREDENTIALS"
