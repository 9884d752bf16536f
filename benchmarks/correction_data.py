"""Build the energy tables of the correction benchmarks, caching the calculations on disk.

`build_stepped_site_table` uses published DFT energies. `build_crystal_table` uses 7net-l3i5 as a
proxy for DFT, which is cheap enough to give a reference energy for every configuration.
"""

import gzip
from dataclasses import dataclass, field, replace
from functools import cache
from io import StringIO
from pathlib import Path

import numpy as np
import pandas as pd
from ase.build import molecule
from ase.io import read

from aedflow.dft.cost.estimates import estimate_nominal_resources
from aedflow.dft.cost.system_size import compute_plane_wave_size
from aedflow.dft.settings import RELAXATION_FMAX, VaspSettings
from aedflow.optimize.optimizer import compute_max_norm
from aedflow.optimize.runner import copy_with_positions
from aedflow.optimize.settings import DuplicateSettings
from aedflow.potentials.base import Potential
from aedflow.simulation.adsorption.binding import (
    classify_binding_site,
    compute_coordination_numbers,
)
from aedflow.simulation.adsorption.classification import find_anomaly
from aedflow.simulation.adsorption.search import SearchOptions, search_adsorption_minima
from aedflow.simulation.adsorption.table import tabulate_facet
from aedflow.simulation.bulk import relax_cell
from aedflow.simulation.gas_references import compute_reference_energies
from aedflow.simulation.relaxation_energy import estimate_adsorption_relaxation
from aedflow.simulation.slab import choose_terminations
from aedflow.structures.adsorbate.molecule import resolve_adsorbate
from aedflow.structures.bulk.standard_cell import standardize_crystal
from aedflow.structures.files.reader import read_atoms
from aedflow.structures.gas_stoichiometry import GAS_CELL
from aedflow.structures.settings import SlabSettings
from aedflow.structures.tags import ADSORBATE, FIXED, build_tagged_atoms
from benchmarks.speed.aedflow_runs import make_relaxer
from benchmarks.speed.cases import MODEL, cache_on_disk, get_card, get_potential

DATA_DIRECTORY = Path(__file__).absolute().parents[2] / "shared" / "data"
MAGNETIC_PATTERN = "Fe|Co|Ni|Mn"
MAX_LATERAL_DISPLACEMENT = 0.5  # Å, of an adsorbate that stays on its site
MIN_AED_SIZE = 6
PROXY_MODEL = "7net-l3i5"
ADSORBATES = ("H", "OH")
FACETS = ((1, 1, 1), (1, 0, 0), (1, 1, 0))
SEARCH_COLUMNS = [
    "facet",
    "adsorbate",
    "start",
    "energy",
    "weight",
    "copies",
    "facet_kind",
    "binding_site",
    "bonded_to",
    "bound_by",
    "coordination",
]
CRYSTAL_COUNT = 40
# All constants and defaults of the correction were chosen on these materials alone.
DESIGN_MATERIALS = (
    "Ag Au Cu Ir Pd Pt V AuZn CuPd RuV AuCu3 Cu3Pd VZn3 PtZn Zn Ir3Rh PdZn3 PtRh3 InPd RhY".split()  # noqa: SIM905
)


@cache
def read_published_structures():
    # ASE seeks to each frame, and each seek in a gzip stream would decompress the file again.
    compressed = (DATA_DIRECTORY / "adsorption" / "stepped_sites.extxyz.gz").read_bytes()
    return read(StringIO(gzip.decompress(compressed).decode()), ":", "extxyz")


def build_stepped_site_table(model):
    """Return a row per published structure that stays on its site; `truth` is its DFT energy."""
    structures = read_published_structures()
    names = pd.Series([atoms.info["material"] for atoms in structures]).drop_duplicates()
    names = names[~names.str.contains(MAGNETIC_PATTERN)]
    table = pd.concat(_relax_published_structures(model, name) for name in names)
    table = table[table["lateral_displacement"] <= MAX_LATERAL_DISPLACEMENT]
    # The published energies use methane as the carbon reference, whereas aedflow uses CO.
    table["energy"] += table["adsorbate"].str.count("C") * _compute_carbon_reference_shift(model)
    aed_sizes = table.groupby(["material", "adsorbate"])["energy"].transform("size")
    return table[aed_sizes >= MIN_AED_SIZE].reset_index(drop=True)


@cache_on_disk
def _relax_published_structures(model, material):
    relaxer = make_relaxer(get_potential(model))
    rows = []
    for frame in read_published_structures():
        if frame.info["material"] != material:
            continue
        frame = frame[np.argsort(frame.get_tags() == ADSORBATE, kind="stable")]
        tags = frame.get_tags()
        initial = build_tagged_atoms(frame.numbers, frame.positions, frame.cell[:], tags)
        in_slab = tags != ADSORBATE
        [adslab_result] = relaxer.relax([initial])
        adslab = build_tagged_atoms(initial.numbers, adslab_result.positions, initial.cell[:], tags)
        slab = adslab[in_slab]
        [slab_result] = relaxer.relax([slab], is_reference=True)
        if not (relaxer.is_converged(adslab_result) and relaxer.is_converged(slab_result)):
            continue
        slab.positions = slab_result.positions
        symbols = tuple(sorted(initial.symbols[~in_slab]))
        if symbols == ("C", "O"):
            binding_index = list(initial.symbols).index("C")
        else:
            binding_index = np.flatnonzero(~in_slab)[initial.numbers[~in_slab].argmax()]
        displacement = (adslab_result.positions - initial.positions)[binding_index]
        gas_energy = _compute_gas_energy(model, symbols)
        rows.append(
            {name: frame.info[name] for name in ("material", "facet", "adsorbate")}
            | vars(classify_binding_site(adslab, compute_coordination_numbers(slab)))
            | {
                "energy": adslab_result.energy - slab_result.energy - gas_energy,
                "truth": frame.info["adsorption_energy"],
                "lateral_displacement": np.linalg.norm(displacement[:2]),
            }
        )
    return pd.DataFrame(rows)


@cache_on_disk
def _compute_carbon_reference_shift(model):
    methane = molecule("CH4", cell=GAS_CELL, pbc=True, tags=[ADSORBATE] * 5)
    [result] = make_relaxer(get_potential(model)).relax([methane], is_reference=True)
    return _compute_gas_energy(model, tuple("CHHHH")) - result.energy


@cache_on_disk
def _compute_gas_energy(model, symbols):
    relaxer = make_relaxer(get_potential(model))
    atom_references = get_card(model).atom_references
    return compute_reference_energies({"adsorbate": symbols}, relaxer, atom_references)["adsorbate"]


def list_crystal_ids():
    """Map formulas to the IDs of small nonmagnetic crystals, cheapest (cubic, few atoms) first."""
    index = pd.read_csv(DATA_DIRECTORY / "bulks" / "index.csv").drop_duplicates("formula")
    index = index[(index["natoms"] <= 4) & ~index["formula"].str.contains(f"{MAGNETIC_PATTERN}|K")]
    index["not_cubic"] = index["spacegroup"].str.extract(r"\((\d+)\)")[0].astype(int) < 195
    index["soft"] = index["formula"].str.contains("Ga|In|Y")  # their slabs reconstruct slowly
    index = index.sort_values(["soft", "not_cubic", "natoms", "formula"])
    return dict(index[["formula", "id"]].to_numpy())


def build_crystal_table(formulas, build_facet):
    """Concatenate the cached tables that `build_facet` returns for each facet of `formulas`."""
    identifiers = list_crystal_ids()
    tables = [
        build_facet(identifiers[formula], miller).assign(material=formula)
        for formula in formulas
        for miller in FACETS
    ]
    return pd.concat(tables, ignore_index=True)


@cache_on_disk
def _relax_crystal(identifier):
    """Relax the bulk with the proxy model, as a study relaxes it with DFT by default."""
    crystal = standardize_crystal(read_atoms(DATA_DIRECTORY / "bulks" / f"{identifier}.cif"))
    return replace(crystal, primitive=relax_cell(crystal.primitive, get_potential(PROXY_MODEL)))


@cache_on_disk
def _search_facet(model, identifier, miller):
    """Return a row per kept configuration of a whole search, with its `adslab` and `slab`."""
    relaxer = make_relaxer(get_potential(model))
    crystal = _relax_crystal(identifier)
    [miller] = crystal.get_distinct_millers(2, [miller])
    terminations = choose_terminations(crystal, miller, SlabSettings(), relaxer, True)
    adsorptions = {}
    for name in ADSORBATES:
        adsorbate = resolve_adsorbate(name)
        gas_energy = _compute_gas_energy(model, tuple(sorted(name)))
        adsorptions[name] = [
            search_adsorption_minima(
                adsorbate,
                termination.ideal,
                termination.relaxed,
                gas_energy,
                relaxer,
                SearchOptions(),
            )
            for termination in terminations
        ]
    facet_rows, rows = tabulate_facet(miller, terminations, adsorptions, DuplicateSettings())
    labels = [facet_row["facet"] for facet_row in facet_rows]
    kept_rows = []
    for row in rows:
        if row["status"] == "kept":
            index = labels.index(row["facet"])
            adsorption = adsorptions[row["adsorbate"]][index]
            structures = {"adslab": adsorption.get_structure(row["start"]), "slab": adsorption.slab}
            kept_rows.append(row | structures | {"facet_row": facet_rows[index]})
    return pd.DataFrame(kept_rows)


def search_with_proxy(identifier, miller):
    """Return the true configurations of a facet: those of a whole search with the proxy model."""
    return _search_facet(PROXY_MODEL, identifier, miller).filter(SEARCH_COLUMNS)


@dataclass
class RecordingPotential:
    """A potential that records each of its predictions."""

    potential: Potential
    predictions: list = field(default_factory=list)

    def __post_init__(self):
        self.batch_atoms = self.potential.batch_atoms

    def evaluate(self, structures, stress=False):
        predictions = self.potential.evaluate(structures, stress)
        self.predictions += predictions
        return predictions


@cache_on_disk
def relax_with_proxy(identifier, miller):
    """Return the fast model's configurations, with the proxy's relaxation of each and of its slab.

    The first step of a relaxation is the single point.
    """
    rows = _search_facet(MODEL, identifier, miller).copy()
    slab_keys = [slab.positions.tobytes() for slab in rows["slab"]]
    slabs = dict(zip(slab_keys, rows["slab"], strict=True))
    slab_steps = {key: _record_relaxation(slab, is_reference=True) for key, slab in slabs.items()}
    rows["slab_relaxation"] = [slab_steps[key] for key in slab_keys]
    rows["relaxation"] = [_record_relaxation(adslab) for adslab in rows["adslab"]]
    rows["gas_energy"] = [
        _compute_gas_energy(PROXY_MODEL, tuple(sorted(name))) for name in rows["adsorbate"]
    ]
    return rows


def _record_relaxation(atoms, is_reference=False):
    """Return the first forces, the final positions, and each step's energy and max force."""
    potential = RecordingPotential(get_potential(PROXY_MODEL))
    [result] = make_relaxer(potential).relax([atoms], is_reference)
    is_free = atoms.get_tags() != FIXED
    return {
        "forces": potential.predictions[0].forces,
        "positions": result.positions,
        "energy": result.energy,
        "energies": np.array([step.energy for step in potential.predictions]),
        "max_forces": np.array(
            [compute_max_norm(step.forces[is_free]) for step in potential.predictions]
        ),
    }


@cache_on_disk
def tabulate_proxy_results(identifier, miller):
    """Return the fast model's configurations with what a study would get from DFT, and its cost.

    Relaxations end at the default `refine_fmax`. The column `truth` is converged more tightly.
    """
    rows = relax_with_proxy(identifier, miller)
    results = pd.DataFrame([_summarize_relaxation(row) for row in rows.itertuples()])
    return rows.filter(SEARCH_COLUMNS).join(results)


def _summarize_relaxation(row):
    steps, slab_steps = row.relaxation, row.slab_relaxation
    last, slab_last = _find_converged_step(steps), _find_converged_step(slab_steps)
    estimate = estimate_adsorption_relaxation(
        row.adslab, steps["forces"], row.slab, slab_steps["forces"]
    )
    relaxed = copy_with_positions(row.adslab, steps["positions"])
    site = classify_binding_site(relaxed, compute_coordination_numbers(row.slab))
    slab_energies = slab_steps["energies"] + row.gas_energy
    return {
        "dft_energy": steps["energies"][0] - slab_energies[0],
        **estimate._asdict(),
        "relaxed_energy": steps["energies"][last] - slab_energies[slab_last],
        "truth": steps["energy"] - slab_steps["energy"] - row.gas_energy,
        "step_count": last + 1,
        "slab_step_count": slab_last + 1,
        "has_moved": (site.binding_site, site.bonded_to) != (row.binding_site, row.bonded_to),
        "anomaly": find_anomaly(row.adslab, steps["positions"]) or "",
        "cost": _estimate_single_point_cost(row.adslab),
        "slab_cost": _estimate_single_point_cost(row.slab),
    }


def _find_converged_step(steps):
    """Return the index of the first step below `RELAXATION_FMAX`, or else of the last step."""
    converged = np.flatnonzero(steps["max_forces"] < RELAXATION_FMAX)
    return converged[0] if len(converged) else len(steps["max_forces"]) - 1


def _estimate_single_point_cost(atoms):
    size = compute_plane_wave_size(atoms, "slab", VaspSettings())
    return estimate_nominal_resources(size).core_minutes / 60


def list_test_materials():
    """Return the half of the crystals on which no constant or default was chosen."""
    formulas = list(list_crystal_ids())[:CRYSTAL_COUNT]
    return [formula for formula in formulas if formula not in DESIGN_MATERIALS]
