"""Relaxations of slabs with the fake VASP and with a second model, both of which are EMT."""

import numpy as np
import pytest
from ase import Atoms
from ase.build import add_adsorbate, fcc111
from ase.calculators.emt import EMT
from ase.optimize import LBFGS
from support.fakes.vasp import read_vasp_calls

from aedflow.dft.adsorption import compute_dft_adsorption, relax_dft_adsorption
from aedflow.dft.cache import DftCache
from aedflow.dft.calculator import CachedDftCalculator
from aedflow.dft.model import CachedModelCalculator
from aedflow.dft.process import terminate_processes_in
from aedflow.dft.progress import RestartState
from aedflow.dft.results import ConvergenceError, DftError
from aedflow.dft.settings import RelaxationCriteria
from aedflow.potentials.loader import load_potential
from aedflow.potentials.registry.weights import resolve_model_card
from aedflow.potentials.settings import ModelSettings
from aedflow.simulation.gas_references import build_gas_molecule
from aedflow.structures.tags import ADSORBATE, FIXED, SURFACE, build_tagged_atoms

pytestmark = pytest.mark.filterwarnings("ignore::pymatgen.io.vasp.inputs.UnknownPotcarWarning")

CRITERIA = RelaxationCriteria(fmax=0.01)
EMT_CARD = resolve_model_card(ModelSettings(name="emt"))


@pytest.fixture
def adslab():
    """Return H on Pt over fixed Ni, in a left-handed cell and partly outside of it."""
    atoms = fcc111("Ni", (1, 2, 2), a=3.7, vacuum=6, periodic=True)
    atoms.symbols[2:] = "Pt"
    add_adsorbate(atoms, "H", 1.3, "fcc")
    tags = np.array([FIXED, FIXED, SURFACE, SURFACE, ADSORBATE])
    return build_tagged_atoms(atoms.numbers, atoms.positions - 1, atoms.cell[[1, 0, 2]], tags)


def relax_with_ase(atoms: Atoms):
    relaxed = atoms.copy()
    relaxed.calc = EMT()
    LBFGS(relaxed, logfile=None).run(fmax=1e-3)
    return relaxed


def make_vasp_calculator(directory, settings, criteria=CRITERIA, d3_functional=None):
    cache = DftCache(directory / "dft")
    return CachedDftCalculator(cache, "vasp", settings, [], d3_functional, criteria)


def make_model_calculator(directory, card=EMT_CARD, criteria=CRITERIA):
    return CachedModelCalculator(DftCache(directory), card, lambda: load_potential(card), criteria)


@pytest.mark.slow
@pytest.mark.parametrize("code", ["vasp", "model"])
def test_relaxed_adsorption_matches_ase(vasp, adslab, tmp_path, code):
    calculator = make_model_calculator(tmp_path)
    if code == "vasp":
        calculator = make_vasp_calculator(tmp_path, vasp())
    structures = [adslab, adslab[:-1], build_gas_molecule("H2")]
    expected = [relax_with_ase(atoms) for atoms in structures]
    expected_energies = [atoms.get_potential_energy() for atoms in expected]

    result = relax_dft_adsorption(adslab, adslab[:-1], calculator, calculator)

    assert result.energy == pytest.approx(np.dot(expected_energies, [1, -1, -0.5]), abs=1e-3)
    assert result.adslab.positions == pytest.approx(expected[0].positions, abs=0.02)
    assert result.slab.positions == pytest.approx(expected[1].positions, abs=0.02)
    assert (result.adslab.positions[:2] == adslab.positions[:2]).all()
    assert result.step_count > 2
    initial_energies = [EMT().get_potential_energy(atoms) for atoms in structures]
    if code == "model":  # its gas references are always relaxed
        initial_energies[2] = expected_energies[2]
    assert result.initial.energy == pytest.approx(np.dot(initial_energies, [1, -1, -0.5]), abs=1e-3)
    assert result.initial.adslab.forces == pytest.approx(EMT().get_forces(adslab), abs=1e-5)
    assert relax_dft_adsorption(adslab, adslab[:-1], calculator, calculator).energy == result.energy
    if code == "vasp":  # the single points were free, and the repetition was cached
        assert [call["incar"]["NSW"] for call in read_vasp_calls(tmp_path)] == ["100"] * 3
        assert result.evaluation_counts["adslab"] == result.step_count


@pytest.mark.slow
def test_vasp_resumes_after_kill_and_step_limit(vasp, adslab, tmp_path, monkeypatch):
    def kill_after_saving(state, directory, excluded_directories):
        save_latest_geometry(state, directory, excluded_directories)
        if state.step_count == 2 and state.geometry:
            terminate_processes_in(directory)

    save_latest_geometry = RestartState.save_latest_geometry
    with monkeypatch.context() as patch:
        patch.setattr(RestartState, "save_latest_geometry", kill_after_saving)
        with pytest.raises(DftError, match="stopped before the end"):
            make_vasp_calculator(tmp_path, vasp("slow_ions")).get_relaxation(adslab)
    limited = make_vasp_calculator(tmp_path, vasp(), CRITERIA._replace(max_steps=5))
    for _ in range(2):  # the second call runs nothing
        with pytest.raises(ConvergenceError, match=r"0\.01 eV/Å within .*refine_max_steps=5"):
            limited.get_relaxation(adslab)

    result = make_vasp_calculator(tmp_path, vasp()).get_relaxation(adslab)

    calls = read_vasp_calls(tmp_path)
    assert [call["incar"]["NSW"] for call in calls] == ["100", "3", "95"]
    assert calls[0]["initial_energy"] > calls[1]["initial_energy"] > calls[2]["initial_energy"]
    assert result.step_count > 5
    assert result.positions == pytest.approx(relax_with_ase(adslab).positions, abs=0.02)
    # Neither a restart state nor a later step, mistaken for the single point, is left.
    assert len(list(tmp_path.glob("dft/*.json"))) == 1


@pytest.mark.slow
def test_zbrent_continues_from_contcar_and_d3_is_vasps_own(vasp, adslab, tmp_path):
    calculator = make_vasp_calculator(tmp_path, vasp("zbrent"), d3_functional="RPBE")
    result = calculator.get_relaxation(adslab)
    first_call, second_call = read_vasp_calls(tmp_path)
    assert result.corrections == ["zbrent"]
    assert second_call["initial_energy"] < first_call["initial_energy"]
    assert result.used["IVDW"] == 11
    assert result.positions == pytest.approx(relax_with_ase(adslab).positions, abs=0.02)


def test_relaxed_energy_survives_failed_initial_single_point(adslab, tmp_path, monkeypatch):
    def fail(*arguments, **options):
        raise ConvergenceError("no SCF")

    calculator = make_model_calculator(tmp_path)
    expected = relax_dft_adsorption(adslab, adslab[:-1], calculator, calculator)
    monkeypatch.setattr(CachedModelCalculator, "get_single_point", fail)

    result = relax_dft_adsorption(adslab, adslab[:-1], calculator, calculator)

    assert (result.energy, result.initial) == (expected.energy, None)
    assert result.evaluation_counts["adslab"] == result.step_count + 1


def test_model_relaxes_a_gas_once(tmp_path):
    hydrogen = build_gas_molecule("H2")
    single_point = make_model_calculator(tmp_path).get_single_point(hydrogen, molecule=True)
    without_model = CachedModelCalculator(DftCache(tmp_path), EMT_CARD, pytest.fail, CRITERIA)
    assert without_model.get_relaxation(hydrogen, molecule=True).energy == single_point.energy


def test_model_with_oc20_references_relaxes_no_gas(adslab, tmp_path):
    card = EMT_CARD.model_copy(update={"atom_references": {"H": -3.0}})
    calculator = make_model_calculator(tmp_path, card)
    result = compute_dft_adsorption(adslab, adslab[:-1], calculator, calculator)
    assert result.energy == pytest.approx(result.adslab.energy - result.slab.energy + 3.0)


def test_unconverged_model_relaxation_raises_convergence_error(adslab, tmp_path):
    calculator = make_model_calculator(tmp_path, criteria=CRITERIA._replace(max_steps=2))
    with pytest.raises(ConvergenceError, match="emt: HNi2Pt2 could not be relaxed"):
        calculator.get_relaxation(adslab)
