# Give the account and partition on the command line:
#   --default-resources slurm_account=ACCOUNT slurm_partition=PARTITION
executor: slurm
jobs: 200
local-cores: 2
# A retry asks for more memory and time.
retries: 2
latency-wait: 60
# squeue works on clusters without accounting too, where sacct hangs.
slurm-status-command: squeue
slurm-init-seconds-before-status-checks: 5
