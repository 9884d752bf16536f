"""Read the published steps of Cheula et al. (arXiv 2603.24482), and relax their clean slabs."""

from dataclasses import dataclass
from functools import cache
from pathlib import Path

import ase.db
import numpy as np
from ase import Atoms

from aedflow.optimize.runner import copy_with_positions
from aedflow.structures.tags import ADSORBATE, FIXED, SURFACE, build_tagged_atoms
from benchmarks.speed.aedflow_runs import make_relaxer
from benchmarks.speed.cases import get_potential
from tests.support.dissociations import resolve_dissociation

MODEL = "7net-l3i5"
DATABASE = Path(__file__).absolute().parents[3] / "shared/data/kinetics/SAA_DFT_reactions.db"
TUNING_HOSTS = ("Au", "Pd")


@dataclass(frozen=True)
class PublishedStep:
    """One step of the database, with its DFT geometries and barriers in eV."""

    surface: str
    equation: str
    initial: Atoms
    saddle: Atoms
    final: Atoms
    bond: tuple[int, int]
    barrier: float
    reverse_barrier: float

    @property
    def host(self):
        return self.surface.partition("(")[0]

    def get_dissociation(self):
        """Derive the molecule and its bond from the names alone, as a study does."""
        reactant, products = self.equation.lstrip("ct").split("_to_")
        return resolve_dissociation([reactant], products.split("+"))


def get_relaxer():
    return make_relaxer(get_potential(MODEL))


def convert_row(row):
    atoms = row.toatoms()
    tags = np.full(len(atoms), SURFACE)
    tags[atoms.constraints[0].index] = FIXED
    tags[row.data["indices_ads"]] = ADSORBATE
    return build_tagged_atoms(atoms.numbers, atoms.positions, atoms.cell[:], tags)


@cache
def read_steps():
    rows = {(row.name, row.image): row for row in ase.db.connect(DATABASE).select()}
    return {
        name: PublishedStep(
            row.surface,
            row.species,
            convert_row(row),
            convert_row(rows[name, "TS"]),
            convert_row(rows[name, "FS"]),
            tuple(row.data["bonds_TS"][0][:2]),
            row.data["E_act_for"],
            row.data["E_act_rev"],
        )
        for (name, image), row in sorted(rows.items())
        if image == "IS"
    }


def list_held_out_steps():
    """List the names of the steps on which nothing was tuned, in a seeded random order."""
    names = [name for name, step in read_steps().items() if step.host not in TUNING_HOSTS]
    return np.random.default_rng(0).permutation(names).tolist()


def relax_atoms(atoms, is_reference=False):
    """Return a relaxed copy of `atoms` and its energy."""
    [result] = get_relaxer().relax([atoms], is_reference)
    return copy_with_positions(atoms, result.positions), result.energy


@cache
def get_clean_slab(surface):
    atoms = next(step.initial for step in read_steps().values() if step.surface == surface)
    return relax_atoms(atoms[atoms.get_tags() != ADSORBATE], is_reference=True)[0]
