# With `snakemake --sdm conda`, GPAW jobs take the program and its PAW datasets from here.
channels: [conda-forge]
dependencies:
  - gpaw=26.7
