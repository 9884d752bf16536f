"""The measured errors of barriers, by which a model's barrier is chosen over a scaling line's.

All are root-mean-square errors in eV against the DFT barriers of Cheula et al. (arXiv 2603.24482).
`python -m benchmarks.barriers` prints them.
"""

# By the model's name and task. UMA's is from those authors' own searches.
MODEL_ERRORS: dict[tuple[str, str | None], float] = {
    ("7net-l3i5", None): 0.59,
    ("uma-s-1p1", "oc20"): 0.2,
    ("uma-s-1p2", "oc20"): 0.2,
    ("uma-s-1p2p1", "oc20"): 0.2,
}
# By the key in bep_lines.yaml, with the DFT reaction energy. No line was fitted on these steps.
LINE_ERRORS = {
    "C-O": 1.29,
    "C-OH": 0.51,
    "H-H": 0.18,
    "O-H": 0.47,
    "OC-H": 0.19,
    "OC-O": 0.29,
    "OCO-H": 0.36,
}
TYPICAL_LINE_ERROR = 0.36  # the median of LINE_ERRORS, for a line without a measurement


def get_barrier_error(name: str, task: str | None) -> float | None:
    """Return the error in eV of a model's barriers, or None if it was not measured."""
    return MODEL_ERRORS.get((name, task))
