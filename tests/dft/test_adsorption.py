"""Energies are subtracted only if their calculations share their physical settings."""

import numpy as np
import pytest
from ase import Atoms
from ase.calculators.emt import EMT
from support.fakes.vasp import read_vasp_calls

from aedflow.dft.adsorption import compute_dft_adsorption
from aedflow.dft.cache import DftCache
from aedflow.dft.calculator import CachedDftCalculator
from aedflow.dft.results import DftError
from aedflow.io.atomic_files import write_json
from aedflow.simulation.gas_references import build_gas_molecule

pytestmark = pytest.mark.slow


def compute_emt_energy(atoms):
    return EMT().get_potential_energy(
        Atoms(atoms.symbols, atoms.positions, cell=atoms.cell, pbc=True)
    )


@pytest.mark.parametrize(
    "fault",
    [
        {"kind": "smearing", "with": ["Ni", "H"]},
        {"kind": "smearing", "with": ["Ni"], "without": ["H"]},
    ],
    ids=["in the adslab", "in the slab"],
)
def test_smearing_changed_by_custodian_is_matched_in_other_calculation(
    fault, vasp, slab, adslab, tmp_path
):
    calculator = CachedDftCalculator(DftCache(tmp_path / "dft"), "vasp", vasp(fault), [])
    expected = (
        compute_emt_energy(adslab)
        - compute_emt_energy(slab)
        - compute_emt_energy(build_gas_molecule("H2")) / 2
    )

    # This smearing shifts the fake's energies by 0.6 eV.
    assert compute_dft_adsorption(adslab, slab, calculator, calculator).energy == pytest.approx(
        expected, abs=1e-4
    )

    call_count = len(read_vasp_calls(tmp_path))
    assert compute_dft_adsorption(adslab, slab, calculator, calculator).energy == pytest.approx(
        expected, abs=1e-4
    )
    assert len(read_vasp_calls(tmp_path)) == call_count


def test_numerical_settings_and_format_1_keys_reuse_cached_result(vasp, tmp_path):
    cache, hydrogen = DftCache(tmp_path / "dft"), build_gas_molecule("H2")

    def compute_hydrogen(**incar):
        calculator = CachedDftCalculator(cache, "vasp", vasp(single_point_incar=incar), [])
        return calculator.get_single_point(hydrogen, molecule=True)

    first = compute_hydrogen()
    [path] = cache.directory.glob("*.json")
    assert path.name == "H2-f35cba6b9fae7a0a.json"  # its format 1 name
    assert compute_hydrogen(NELM=400, AMIX=0.1) == first

    path.rename(cache.get_result_path("H2-def1006e923d5022"))  # its format 1 name with NELM = 200
    physical_settings = vasp().get_physical_settings("single_point")
    cache.add_alias(physical_settings, physical_settings | {"incar": {"NELM": 200}})
    assert compute_hydrogen(ALGO="All") == first
    assert len(read_vasp_calls(tmp_path)) == 1


def test_format_1_forces_are_read_from_archive(vasp, adslab, tmp_path):
    adslab.rattle(0.05, seed=1)
    adslab.set_cell(adslab.cell[[1, 0, 2]])  # left-handed, so VASP is given it inverted
    calculator = CachedDftCalculator(DftCache(tmp_path / "dft"), "vasp", vasp(), [])
    first = calculator.get_single_point(adslab)
    [result_path], [archive] = (list(tmp_path.glob(f"dft/*.{end}")) for end in ("json", "tar.gz"))
    write_json(
        result_path, first.model_dump(mode="json", exclude={"forces", "moments", "memory_mb"})
    )

    assert np.array(calculator.get_single_point(adslab).forces) == pytest.approx(
        np.array(first.forces)
    )
    for corrupt_archive in (
        lambda: archive.write_bytes(archive.read_bytes()[:200]),
        archive.unlink,
    ):
        corrupt_archive()
        reloaded = calculator.get_single_point(adslab)
        assert (reloaded.energy, reloaded.forces) == (first.energy, None)
    assert len(read_vasp_calls(tmp_path)) == 1


def test_forced_recomputation_replaces_result_only_on_success(vasp, tmp_path):
    def compute_energy(settings, **cache_options):
        calculator = CachedDftCalculator(
            DftCache(tmp_path / "dft", **cache_options), "vasp", settings, []
        )
        return calculator.get_single_point(build_gas_molecule("H2"), molecule=True).energy

    initial_energy = compute_energy(vasp())
    with pytest.raises(DftError):
        compute_energy(vasp("crash"), is_reusable=lambda path: False)
    assert compute_energy(vasp("crash")) == initial_energy
    compute_energy(vasp({"kind": "offset", "energy": 1}), is_reusable=lambda path: False)
    assert compute_energy(vasp("crash")) == pytest.approx(initial_energy + 1)
