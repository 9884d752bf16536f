"""Measure a model's error against the RPBE adsorption energies of the CHEAT project.

    python -m benchmarks.model_error ../shared/data/adsorption/cheat_rpbe.db [MODEL]

The model relaxes each published structure and its clean slab, in the published cell and with the
published atoms fixed. Metals that the model does not support are skipped, and an adsorbate that
moves to another site gives NaN.
"""

import sys

import numpy as np
import pandas as pd
from ase.db import connect

from aedflow.optimize.runner import Relaxer
from aedflow.optimize.settings import RelaxSettings
from aedflow.potentials.loader import load_potential
from aedflow.potentials.registry.weights import resolve_model_card
from aedflow.potentials.settings import ModelSettings
from aedflow.simulation.gas_references import compute_reference_energies
from aedflow.structures.tags import ADSORBATE, FIXED, SURFACE, build_tagged_atoms

ADSORBATES = ("H", "OH", "O")
MAX_LATERAL_DISPLACEMENT = 0.5  # Å, of an adsorbate that stays on its site


def compute_adsorption_energy(row, relaxer, card):
    atoms = row.toatoms()
    in_slab = atoms.symbols == row.element
    tags = np.where(in_slab, SURFACE, ADSORBATE)
    tags[atoms.constraints[0].index] = FIXED
    adslab, slab = (
        build_tagged_atoms(
            atoms.numbers[selection], atoms.positions[selection], atoms.cell[:], tags[selection]
        )
        for selection in (slice(None), in_slab)
    )
    adslab_result, slab_result = (
        relaxer.require_converged(result, row.formula) for result in relaxer.relax([adslab, slab])
    )
    binding_index = np.where(in_slab, 0, atoms.numbers).argmax()
    displacement = (adslab_result.positions - atoms.positions)[binding_index]
    if np.linalg.norm(displacement[:2]) > MAX_LATERAL_DISPLACEMENT:
        return np.nan
    gas_energies = compute_reference_energies(
        {"adsorbate": atoms.symbols[~in_slab]}, relaxer, card.atom_references
    )
    return adslab_result.energy - slab_result.energy - gas_energies["adsorbate"]


def main(database, model="7net-l3i5"):
    card = resolve_model_card(ModelSettings(name=model))
    relaxer = Relaxer(load_potential(card), RelaxSettings())
    errors = pd.DataFrame(
        {
            name: {
                row.element: compute_adsorption_energy(row, relaxer, card) - row.e
                for row in connect(database).select(ads=name)
                if not card.get_unsupported_reason([row.element, "O"])
            }
            for name in ADSORBATES
        }
    )
    held_out_bias = (errors.sum() - errors) / (errors.count() - 1)
    summary = pd.DataFrame(
        {
            "bias": errors.mean(),
            "mean absolute": errors.abs().mean(),
            "without the bias": (errors - held_out_bias).abs().mean(),
        }
    ).T
    print(f"{model} minus RPBE, in eV\n{pd.concat([errors, summary]).round(2)}")


if __name__ == "__main__":
    main(*sys.argv[1:])
