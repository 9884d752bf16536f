"""Compare aedflow's speed and results with those of the reference recipe.

    python -m benchmarks.throughput [PART ...]

All parts run by default. docs/validation/speed.md explains them.
"""

import os
import sys
import warnings
from pkgutil import resolve_name

# Imported lazily, because NumPy and torch read the thread counts when they load.
PARTS = {
    "force_call": "ratios:time_force_calls",
    "facets": "ratios:time_facets",
    "material": "ratios:time_materials",
    "study": "study:time_study",
    "geometry": "geometry:time_geometry",
    "host": "host:time_host",
    "science": "science:compare_results",
    "stopping": "science:check_early_stopping",
    "doubling": "science:check_orientation_convergence",
    "peers": "peers:compare_peers",
    "torchsim": "peers:compare_with_torchsim",
    "models": "models:time_models",
}


def main(*parts):
    if unknown_parts := set(parts) - set(PARTS):
        sys.exit(f"unknown parts: {', '.join(unknown_parts)}; choose from {', '.join(PARTS)}")
    for variable in ("OMP_NUM_THREADS", "OPENBLAS_NUM_THREADS", "MKL_NUM_THREADS"):
        os.environ[variable] = "1"
    warnings.simplefilter("ignore")
    for part in parts or PARTS:
        print(f"\n== {part}", flush=True)
        resolve_name(f"benchmarks.speed.{PARTS[part]}")()


if __name__ == "__main__":
    main(*sys.argv[1:])
