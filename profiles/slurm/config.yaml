# Your cluster. A setting that is commented out takes the cluster's default.
config:
  site:
    # account: my-project
    # gpu_partition: gpu
    # cpu_partition: compute
    # gpu_cluster: booster         # if the login node serves several clusters
    # cpu_cluster: main
    # gpu_qos: normal
    # cpu_qos: normal
    # gpu_constraint: ampere       # as for sbatch --constraint
    # cpu_constraint: zen4
    # gpu_flags: --reservation=gpu # any further options of sbatch
    # cpu_flags: --exclusive
    # gpu_type: a100               # as `sinfo -o %G` spells it
    # gres: gpu:a100:1             # where GPUs are asked for with --gres
    # cores_per_node: 128          # if the partition's nodes differ
    # model_cpus: 2                # cores of a model job; by default 1, or up to 4 with a GPU
    # model_modules: [cuda/12.8]   # loaded for jobs that run the model
    # dft_modules: [vasp/6.4]      # and for DFT jobs
    gpus: true                     # false on a cluster without GPUs
    dft_tasks: 32                  # the most MPI ranks of a DFT job
    mpi: srun                      # what starts them: srun, srun --mpi=pmix, mpirun
    max_minutes: 1440              # the partitions' time limit
jobs: 200                          # most jobs queued or running at once

# The rest seldom needs a change.
executor: aedflow                  # Snakemake's Slurm executor, as aedflow extends it
retries: 2                         # each with more time and memory
local-cores: 2                     # for the light rules, on the login node
latency-wait: 60
