"""Run `snakemake` and `aedflow` in the tests' fork server, which imports them only once."""

# ruff: noqa: F401

import os
import sys

import ase.calculators.emt
import bs4
import matplotlib.backends.backend_agg
import matplotlib.backends.backend_pdf
import pyarrow.pandas_compat
import smart_open
import snakemake.api
import snakemake.cli
import snakemake.persistence
import snakemake.workflow

import aedflow.cli
import aedflow.report.figures.render
import aedflow.snakemake_adapter.preflight
import aedflow.snakemake_adapter.session
import aedflow.snakemake_adapter.status
from support.vectorized_emt import VectorizedEMT

ase.calculators.emt.EMT = VectorizedEMT
snakemake.cli.get_argument_parser()  # imports the plugins
# Embedding TrueType fonts is a large part of a small study's report. tests/report covers it.
aedflow.report.figures.render.MATPLOTLIB_STYLE["pdf.fonttype"] = 3


def _preload_potcar_statistics():
    if "aedflow.dft.vasp.jobs" in sys.modules:  # each job would read pymatgen's list of POTCARs
        sys.modules["pymatgen.io.vasp.inputs"]._load_potcar_summary_stats()


os.register_at_fork(before=_preload_potcar_statistics)


def main():
    del sys.argv[0]
    return {"snakemake": snakemake.cli.main, "aedflow": aedflow.cli.main}[sys.argv[0]]()
