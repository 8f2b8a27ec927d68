#!/bin/bash
# One run on several nodes that survives pre-emption and the time limit:
#
#     sbatch examples/two-nodes.sbatch mavpg coin --seeds 8 --trainer.max_steps 100000
#
# Submit it from a folder that all nodes share, with lightning-marl on PATH. For GPUs, add --gpus-per-node=N and
# --ntasks-per-node=N to sbatch.
#SBATCH --nodes=2
#SBATCH --ntasks-per-node=1
#SBATCH --time=04:00:00
#SBATCH --signal=B:USR1@120
#SBATCH --requeue
#SBATCH --open-mode=append

# Slurm requeues a pre-empted job itself, but not one that runs out of time. This signal reaches only the ranks.
trap 'out_of_time=1; scancel --signal=TERM "$SLURM_JOB_ID"' USR1

srun --kill-on-bad-exit lightning-marl fit --out "runs/job-$SLURM_JOB_ID" --auto_resume \
    --trainer.num_nodes "$SLURM_JOB_NUM_NODES" --trainer.devices "$SLURM_NTASKS_PER_NODE" "$@" &
wait $!
status=$?

if [ -n "${out_of_time:-}" ]; then
    # The trap cut the first wait short.
    wait $! || scontrol requeue "$SLURM_JOB_ID"
else
    exit "$status"
fi
