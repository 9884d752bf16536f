"""Benchmark the transition-state search on published steps, with the fused 7net-l3i5.

    python -m benchmarks.transition_states [PART[=COUNT] ...]

The parts are search, sella, neb, vibrations and hard_cases. COUNT limits a part to the first steps
of a seeded random order. Sella needs `pip install 'aedflow[benchmark]'`. `search` also writes
transition_states.csv. Results are cached, so a run can be resumed; after a code change, delete
`benchmarks` in aedflow's cache directory. docs/validation/accuracy.md explains the results.
"""

import sys

from benchmarks.transition_states import parts

PARTS = {
    "search": parts.report_searches,
    "sella": parts.compare_with_sella,
    "neb": parts.compare_with_neb,
    "vibrations": parts.confirm_with_ase_vibrations,
    "hard_cases": parts.report_hard_cases,
}


def main(*arguments):
    requested = [argument.partition("=")[::2] for argument in arguments or PARTS]
    if unknown_parts := {part for part, _ in requested} - set(PARTS):
        sys.exit(f"unknown parts: {', '.join(unknown_parts)}; choose from {', '.join(PARTS)}")
    for part, count in requested:
        print(f"\n== {part}", flush=True)
        PARTS[part](int(count) if count else None)


if __name__ == "__main__":
    main(*sys.argv[1:])
