"""Frequencies compared with ASE's, and the selection of configurations for them."""

from functools import cache

import numpy as np
import pytest
from ase.build import bcc100, bcc110, fcc100, fcc110, fcc111, fcc211
from ase.vibrations import Vibrations
from support.crystals import prepare_slab
from support.models import build_library_calculator, get_model_card, get_relaxer

from aedflow.optimize.settings import DuplicateSettings
from aedflow.simulation.adsorption.binding import classify_facet
from aedflow.simulation.adsorption.search import SearchOptions, search_adsorption_minima
from aedflow.simulation.vibrations import compute_frequencies, select_vibration_candidates
from aedflow.structures.adsorbate.molecule import resolve_adsorbate
from aedflow.structures.tags import ADSORBATE
from aedflow.thermo.gases import compute_reference_thermal_correction
from aedflow.thermo.harmonic import compute_vibrational_free_energy

pytestmark = pytest.mark.filterwarnings("ignore:No tensor product accelerator")


@cache
def find_lowest_on_copper(name):
    """Return the lowest structure and its row."""
    slab = prepare_slab(fcc111("Cu", (3, 3, 2), a=3.62, vacuum=7), 14)
    adsorption = search_adsorption_minima(
        resolve_adsorbate(name),
        slab,
        slab,
        0,
        get_relaxer("7net-0"),
        SearchOptions(),
    )
    row = select_vibration_candidates(
        [row | {"facet": "(111)"} for row in adsorption.to_rows(DuplicateSettings())]
    )[0]
    return adsorption.get_structure(row["start"]), row


@pytest.mark.slow
def test_frequencies_match_ase_with_reference_calculator(tmp_path):
    atoms = find_lowest_on_copper("OH")[0].copy()
    [frequencies] = compute_frequencies([atoms], get_relaxer("7net-0").potential)
    atoms.calc = build_library_calculator(get_model_card("7net-0"))
    reference = Vibrations(atoms, np.flatnonzero(atoms.get_tags() == ADSORBATE), tmp_path / "vib")
    reference.run()
    assert frequencies[-1] > 3000
    assert frequencies == pytest.approx(reference.get_frequencies().real, abs=1)


def test_hydrogen_on_copper_has_expected_thermal_correction():
    atoms, row = find_lowest_on_copper("H")
    [modes] = compute_frequencies([atoms], get_relaxer("7net-0").potential)
    term = compute_vibrational_free_energy(modes, 298.15) - compute_reference_thermal_correction(
        "H", 298.15
    )
    assert 0.14 < term < 0.25
    assert row["copies"] == pytest.approx(1)  # one hollow of its kind for each surface atom


def test_distinct_sites_have_priority_and_unoccupied_sites_are_skipped():
    rows = [
        {"start": start, "facet": facet, "binding_site": site, "energy": energy, "status": status}
        | {"bonded_to": "Cu", "bound_by": "H", "reason": ""}
        for start, (facet, site, energy, status) in enumerate(
            [
                ("(111)", "fcc", -0.3, "kept"),
                ("(111)", "hcp", -0.25, "kept"),
                ("(111)", "top", 0.3, "kept"),
                ("(211)", "fcc", -0.4, "kept"),
                ("(211)", "fcc", -0.35, "kept"),
                ("(100)", "hollow", -0.1, "kept"),
                ("(100)", "bridge", -0.9, "intercalated"),
            ]
        )
    ]
    assert [row["start"] for row in select_vibration_candidates(rows)] == [3, 5, 1, 0]


@pytest.mark.parametrize(
    ("build", "metal", "kind"),
    [
        *[(fcc111, "Cu", "terrace"), (fcc100, "Cu", "terrace")],
        *[(bcc110, "Mo", "terrace"), (bcc100, "Mo", "terrace")],
        *[(fcc211, "Cu", "step"), (fcc110, "Cu", "step")],
    ],
)
def test_facets_are_classified_as_step_or_terrace(build, metal, kind):
    slab = prepare_slab(build(metal, (3, 3, 6), vacuum=7), 14)
    assert classify_facet(slab) == kind
