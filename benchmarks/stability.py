"""Print the figures of docs/validation/accuracy.md: errors against measurements, and the CPU time.

python -m benchmarks.stability
"""

import gzip
import json
import time
from importlib.resources import files
from math import nan

import numpy as np
import pandas as pd
from ase import Atoms
from ase.data import atomic_numbers

from aedflow.analysis.names import parse_composition
from aedflow.analysis.stability.assessment import assess_stability, join_stability_columns
from aedflow.analysis.stability.environment import get_operating_potential
from aedflow.analysis.stability.formation_energy import (
    compute_formation_bounds,
    estimate_formation_energy,
)
from aedflow.analysis.stability.melting import (
    MELTING_POINT_PER_COHESIVE_ENERGY,
    estimate_melting_point,
)
from aedflow.analysis.stability.surface_phases import compute_surface_phases
from aedflow.structures.elements import NONMETALS
from aedflow.thermo.reaction import load_reaction
from aedflow.thermo.settings import ReactionSettings
from tests.support.measured_melting_points import HELD_OUT_MELTING_POINTS, MELTING_POINTS
from tests.support.standard_potentials import STANDARD_POTENTIALS
from tests.support.synthetic_screening import make_alloy_names


def assess_formulas(formulas, reaction_name):
    materials = pd.DataFrame({"material": list(formulas), "formula": list(formulas)})
    reaction = load_reaction(ReactionSettings(name=reaction_name))
    return assess_stability(materials, reaction).set_index("material")


def compare_melting_points(melting_points):
    table = pd.DataFrame({"measured": melting_points})
    table["estimate"] = [estimate_melting_point(parse_composition(name))[0] for name in table.index]
    errors = table["estimate"] - table["measured"]
    print(table.round().astype(int).to_string())
    print(
        f"{len(table)} alloys: mean absolute error {errors.abs().mean():.0f} K, mean error "
        f"{errors.mean():.0f} K, root mean square "
        f"{np.sqrt(((errors / table['estimate']) ** 2).mean()):.0%} of the estimate"
    )


def compare_zinc_alloys():
    table = assess_formulas(["Zn", "Cu", "CuZn", "ZnRh", "ZnPt3"], "methanol")
    zinc_energy = table.loc["Zn", "oxidation_energy"]
    print(f"Oxidation energy of Zn under methanol: {zinc_energy:.2f} eV")
    for name, row in table.loc["CuZn":].iterrows():
        composition = parse_composition(name)
        excess = row["melting_point"] - table.loc["Cu", "melting_point"]
        print(
            f"{name}: melts at {row['melting_point']:.0f} ± {row['melting_point_error']:.0f} K, "
            f"{excess / row['melting_point_error']:.1f} errors above Cu; keeps Zn below "
            f"{composition['Zn'] * zinc_energy:.2f} eV/atom; "
            f"Miedema's estimate {estimate_formation_energy(composition):.2f} eV/atom; "
            f"{row['failure_mode'] or 'stable'}"
        )
    print(f"Cu melts at {table.loc['Cu', 'melting_point']:.0f} K")


def compare_dissolution_potentials():
    table = assess_formulas(STANDARD_POTENTIALS, "orr")
    errors = (table["dissolution_potential"] - pd.Series(STANDARD_POTENTIALS)).abs()
    print(f"{len(errors)} metals: at most {errors.max():.3f} V from the standard table")
    for reaction_name in ("orr", "oer"):
        table = assess_formulas(["Ru", "Ir"], reaction_name)
        print(f"{reaction_name}: {'; '.join(table['reason'])}")
    table = assess_formulas(["Ru", "Ir"], "orr")
    # Each dioxide takes four electrons.
    operating_potential = get_operating_potential(load_reaction(ReactionSettings(name="orr")))
    table["dioxide_potential"] = operating_potential + table["oxidation_energy"] / 4
    print(table.filter(like="_potential").round(2).to_string())


def compare_formation_bounds():
    path = files("pymatgen.analysis") / "compatibility" / "exp_compounds.json.gz"
    rows = []
    for entry in json.loads(gzip.decompress(path.read_bytes())):
        composition = parse_composition(entry["formula"])
        if len(composition) < 2 or any(atomic_numbers[name] in NONMETALS for name in composition):
            continue
        measured = entry["exp energy"] / len(Atoms(entry["formula"]))
        lower_bound = compute_formation_bounds(composition, nan, 298.15)[0]
        rows.append(
            (entry["formula"], measured, estimate_formation_energy(composition), lower_bound)
        )
    table = pd.DataFrame(rows, columns=["formula", "measured", "estimate", "lower_bound"])
    outliers = table[table["measured"] < table["lower_bound"]]
    print(outliers.round(2).to_string())
    print(
        f"{len(table)} intermetallics: {len(table) - len(outliers)} within the bound; Miedema's "
        f"mean absolute error is {(table['estimate'] - table['measured']).abs().mean():.2f} eV/atom"
    )


def time_stability():
    generator = np.random.default_rng(0)
    names = make_alloy_names(216)
    materials = pd.DataFrame({"material": names, "formula": names})
    materials["log_rate"] = generator.normal(size=len(names))
    for name in ("methanol", "orr"):
        reaction = load_reaction(ReactionSettings(name=name))
        adsorbates = pd.MultiIndex.from_product(
            [names, range(14), reaction.species], names=["material", "facet", "adsorbate"]
        ).to_frame(index=False)
        adsorbates["free_energy"] = generator.normal(size=len(adsorbates))
        start_time = time.process_time()
        join_stability_columns(assess_stability(materials, reaction), materials, materials)
        compute_surface_phases(adsorbates.assign(interaction=1.0), reaction)
        print(f"{name}, 216 materials of 14 facets: {time.process_time() - start_time:.1f} CPU s")


if __name__ == "__main__":
    time_stability()
    print(f"Melting point per formation energy: {MELTING_POINT_PER_COHESIVE_ENERGY:.0f} K/eV")
    compare_melting_points(MELTING_POINTS)
    compare_melting_points(HELD_OUT_MELTING_POINTS)
    compare_zinc_alloys()
    compare_dissolution_potentials()
    compare_formation_bounds()
