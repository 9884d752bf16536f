"""DFT relaxations enter the configurations once per site, and only with a valid energy."""

import numpy as np
import pandas as pd
import pytest
from ase.build import add_adsorbate, fcc111

from aedflow.analysis.inputs import ScreeningData
from aedflow.io.atomic_files import write_json
from aedflow.optimize.settings import DuplicateSettings
from aedflow.screening.compute.refined_rows import RefinedConfigurations, find_abandoned_rows
from aedflow.simulation.adsorption.binding import (
    classify_binding_site,
    compute_coordination_numbers,
)
from aedflow.simulation.refinement import AdslabPair, find_relaxation_anomaly
from aedflow.simulation.results import Adsorption, Configuration
from aedflow.store.layout import RESULTS_DIRECTORY, STORE_DIRECTORY
from aedflow.store.serialization import write_adsorptions
from aedflow.store.structures import StructureStore
from aedflow.structures.surface.lattice import SurfaceSymmetry
from aedflow.structures.surface.metadata import SurfaceMetadata
from aedflow.structures.tags import ADSORBATE, FIXED, SURFACE, build_tagged_atoms

HEIGHTS = {"fcc": 0.9, "hcp": 0.9, "ontop": 1.5, "bridge": 1.05}  # Å
MODEL_SITES = ["fcc", "hcp", "ontop"]  # by start
IDENTIFIERS = {"material": "Cu", "facet": "(111)", "adsorbate": "H"}
SOURCES = {
    "Cu": {"folder": "Cu", "facets": {"(111)": {"termination": 0, "files": {"H": "H.parquet"}}}}
}


def build_pair(site="fcc", offset=(0, 0)):
    atoms = fcc111("Cu", (3, 3, 3), a=3.6, vacuum=8)
    add_adsorbate(atoms, "H", HEIGHTS[site], site, offset)
    tags = [FIXED] * 18 + [SURFACE] * 9 + [ADSORBATE]
    adslab = build_tagged_atoms(atoms.numbers, atoms.positions, atoms.cell[:], np.array(tags))
    return AdslabPair(adslab, adslab[:-1])


@pytest.fixture
def refine(tmp_path, monkeypatch):
    """Return a function that merges relaxations, given as (start, final site or status, energy)."""
    monkeypatch.chdir(tmp_path)
    slab = build_pair().slab
    configurations = [
        Configuration(site, "kept", "", 0.1 * start, 1, build_pair(site).adslab.positions)
        for start, site in enumerate(MODEL_SITES)
    ]
    symmetry = SurfaceSymmetry.from_slab(slab)
    adsorption = Adsorption(slab, 0, 0, np.array([1]), symmetry, configurations)
    write_adsorptions(STORE_DIRECTORY / "Cu/H.parquet", [adsorption], {})
    rows = pd.DataFrame(adsorption.to_rows(DuplicateSettings())).assign(**IDENTIFIERS)

    def build_point(start, outcome, energy):
        point = IDENTIFIERS | {"start": start, "energy": 0.1 * start, "filename": f"{start}.json"}
        point |= {"status": outcome, "reason": ""}
        if outcome in HEIGHTS:
            adslab = build_pair(outcome, (1, 0)).adslab
            site = classify_binding_site(adslab, compute_coordination_numbers(slab))
            point |= {"status": "kept", "relaxed_energy": energy, "site": vars(site)}
            point["positions"] = adslab.positions.tolist()
        write_json(STORE_DIRECTORY / "Cu" / point["filename"], {"points": [point]})
        return point

    def merge_relaxations(*outcomes):
        points = [build_point(*outcome) for outcome in outcomes]
        return RefinedConfigurations(rows, points, SOURCES, DuplicateSettings())

    return merge_relaxations


def get_kept_energies(refined):
    kept = refined.configurations.query("status == 'kept'")
    return kept.set_index("binding_site")["relaxed_energy"].fillna(np.inf).to_dict()


def test_structure_that_moves_to_a_known_site_represents_that_site(refine):
    refined = refine((2, "hcp", -0.4))

    assert get_kept_energies(refined) == {"fcc": np.inf, "hcp": -0.4}
    [relaxation] = refined.to_table().to_dict("records")
    assert (relaxation["model_site"], relaxation["binding_site"]) == ("top", "hcp")
    assert (relaxation["status"], relaxation["final_start"]) == ("duplicate", 1)
    store = StructureStore(RESULTS_DIRECTORY, refined.sources)
    atoms = store.get_structure(refined.configurations.iloc[1])
    assert atoms.positions == pytest.approx(build_pair("hcp", (1, 0)).adslab.positions)


def test_structure_that_moves_to_a_new_site_is_classified_again(refine):
    refined = refine((2, "bridge", -0.4))

    assert get_kept_energies(refined) == {"fcc": np.inf, "hcp": np.inf, "bridge": -0.4}
    assert list(refined.configurations["copies"]) == pytest.approx([1, 1, 3])


@pytest.mark.parametrize("site", ["fcc", "bridge"])
@pytest.mark.parametrize("energies", [(-0.4, -0.41), (-0.41, -0.4)])
def test_structures_that_merge_count_once(refine, site, energies):
    refined = refine((0, site, energies[0]), (2, site, energies[1]))

    assert get_kept_energies(refined) == {site: -0.41, "hcp": np.inf}
    assert (refined.configurations["status"] == "kept").sum() == 2


def test_anomaly_loses_its_energy_and_failure_keeps_the_models(refine):
    refined = refine((0, "desorbed", None), (1, "unconverged", None))

    table = refined.configurations
    assert list(table["status"]) == ["desorbed", "kept", "kept"]
    assert list(table["energy"]) == pytest.approx([np.nan, 0.1, 0.2], nan_ok=True)
    assert table["relaxed_energy"].isna().all()


@pytest.mark.parametrize(("failed_starts", "expected"), [([], []), ([1], [1]), ([0, 1], [0, 1, 2])])
def test_failures_are_not_tried_again(refine, failed_starts, expected):
    refined = refine(*((start, "failed", None) for start in failed_starts))
    screening = ScreeningData(
        ["H"], pd.DataFrame(), refined.configurations, refinement=refined.to_table()
    )

    assert find_abandoned_rows(screening) == expected


@pytest.mark.parametrize(
    ("adsorbate_rise", "adslab_slip", "slab_slip", "expected"),
    [
        (0.1, 0.1, 0.1, None),
        (5, 0, 0, "desorbed"),
        (0, 0.6, 0, "reconstructed"),
        (0, 0, 0.6, "failed"),
        (0, 0.6, 0.6, None),  # the slip cancels in the adsorption energy
    ],
)
def test_anomalies_of_a_relaxation(adsorbate_rise, adslab_slip, slab_slip, expected):
    relaxed = build_pair()
    relaxed.adslab.positions[-1, 2] += adsorbate_rise
    relaxed.adslab.positions[18:, 0] += adslab_slip
    relaxed.slab.positions[18:, 0] += slab_slip

    status, _ = find_relaxation_anomaly(build_pair(), relaxed, SurfaceMetadata()) or (None, "")

    assert status == expected
