# Give the account and partition on the command line:
#   --default-resources slurm_account=ACCOUNT slurm_partition=PARTITION
executor: slurm
jobs: 200
local-cores: 2
# A retry asks for more memory and time.
retries: 2
latency-wait: 60
slurm-init-seconds-before-status-checks: 5
