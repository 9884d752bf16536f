"""Spin polarization: when it applies, its initial moments, and magnetic state checks."""

import pytest
from ase.build import add_adsorbate, bulk, fcc111
from support.fakes.vasp import read_vasp_calls

from aedflow.config.study import Settings, load_settings
from aedflow.dft.adsorption import compute_dft_adsorption
from aedflow.dft.cache import DftCache
from aedflow.dft.calculator import CachedDftCalculator
from aedflow.dft.magnetism import can_be_antiferromagnetic, is_magnetic
from aedflow.dft.moments import detect_magnetic_state_change
from aedflow.dft.results import DftError
from aedflow.dft.runner import relax_bulk_with_dft
from aedflow.template import TEMPLATE_ROOT

pytestmark = pytest.mark.filterwarnings("ignore::pymatgen.io.vasp.inputs.UnknownPotcarWarning")

KINDS = ("bulk", "single_point")


@pytest.mark.parametrize("code", ["vasp", "gpaw"])
@pytest.mark.parametrize("kind", KINDS)
def test_only_magnetic_materials_get_spin_and_new_cache_keys(code, kind):
    auto, plain = Settings(), getattr(Settings(), code)
    assert auto.get_dft_settings(code, ["Ga", "Ni"]).has_spin(kind)
    assert auto.get_dft_settings(code, ["Ga", "Ni"]).get_physical_settings(
        kind
    ) != plain.get_physical_settings(kind)
    assert auto.get_dft_settings(code, ["Cu", "Zn"]) == auto.get_dft_settings(code) == plain
    assert not plain.has_spin(kind)
    for off in ("off", False):  # YAML 1.2 and 1.1 parse `off` differently
        assert Settings(validation={"spin": off}).get_dft_settings(code, ["Ni"]) == plain


@pytest.mark.parametrize("tags", [{"ispin": 1}, {"ISPIN": None}, {"LSORBIT": True}])
def test_user_spin_tags_take_precedence(tags):
    nickel = Settings(vasp={"single_point_incar": tags}).get_dft_settings("vasp", ["Ni"])
    assert [nickel.has_spin(kind) for kind in KINDS] == [True, False]


def test_paper_protocol_disables_spin_and_correction():
    paper = load_settings([TEMPLATE_ROOT / "config/paper/config.yaml"])
    assert not any(map(paper.get_dft_settings("vasp", ["Fe"]).has_spin, KINDS))
    assert not paper.validation.correct


def test_magnetism_is_predicted_from_elements():
    assert all(map(is_magnetic, [["Mn", "Ga"], {"Fe", "Co"}, ["Ni"], ["Au", "V"], ["Ag", "Mo"]]))
    assert not any(map(is_magnetic, [["Cu", "Zn"], {"In", "Pt"}, ["Ru", "V"], ["Ag", "Au"]]))


def test_antiferromagnetism_is_predicted_from_elements():
    expected = ["Cr", "Mn", "Mn Pt", "Ir Mn", "Fe Rh", "Fe Pt", "Ni O", "Co O", "Fe S", "Eu Te"]
    not_expected = ["Fe", "Co", "Ni", "Co Fe", "Co Pt", "Ni Zn", "Rh Zn", "O Zn", "Pt"]
    assert [
        elements
        for elements in expected + not_expected
        if can_be_antiferromagnetic(elements.split())
    ] == expected


@pytest.fixture
def thick_adslab():
    """Return four layers of alternating Ni and Pt, with adsorbed H."""
    atoms = fcc111("Ni", (2, 2, 4), a=3.7, vacuum=8, periodic=True)
    atoms.symbols[::2] = "Pt"
    add_adsorbate(atoms, "H", 1.0, "fcc")
    return atoms


@pytest.mark.parametrize(
    ("layers", "is_same"),
    [
        ([0.6, 0.6, 0.6, 0.0], True),  # quenched under the adsorbate
        ([0.65, 0.55, 0.4, -0.2], True),
        ([-0.6, -0.6, -0.6, -0.3], True),  # all reversed
        ([-0.6, 0.6, 0.6, 0.6], False),
        ([0.3, 0.3, 0.3, 0.3], False),  # no atom changes much, but all do
        ([0.0, 0.0, 0.0, 0.0], False),
    ],
)
def test_only_moments_far_from_the_adsorbate_must_agree(thick_adslab, layers, is_same):
    adslab_moments = [moment for moment in layers for _ in range(4)] + [0.0]
    assert (
        detect_magnetic_state_change(thick_adslab, adslab_moments, [0.6] * 16) is None
    ) == is_same
    thick_adslab.positions[-1] += 3 * thick_adslab.cell[0]
    assert (
        detect_magnetic_state_change(thick_adslab, adslab_moments, [0.6] * 16) is None
    ) == is_same


def compute_adsorption(adslab, settings, directory):
    slab_calculator, gas_calculator = (
        CachedDftCalculator(DftCache(directory / "dft"), "vasp", variant, [])
        for variant in (settings.with_spin(), settings)
    )
    return compute_dft_adsorption(adslab, adslab[:-1], slab_calculator, gas_calculator)


@pytest.mark.slow
def test_adslab_starts_from_slab_moments_and_gases_have_no_spin(vasp, thick_adslab, tmp_path):
    result = compute_adsorption(thick_adslab, vasp({"kind": "flipped", "without": ["H"]}), tmp_path)
    slab_incar, adslab_incar, gas_incar = (call["incar"] for call in read_vasp_calls(tmp_path))
    assert [incar["ISPIN"] for incar in (slab_incar, adslab_incar, gas_incar)] == ["2", "2", "1"]
    assert slab_incar["MAGMOM"] == "8*1.0 8*0.0"
    assert result.slab.moments == [0, -0.6] + [0, 0.6] * 7  # in our order of atoms, not VASP's
    assert adslab_incar["MAGMOM"] == "1*0.0 1*-0.6 7*0.6 8*0.0"


@pytest.mark.slow
def test_magnetic_state_mismatch_raises_dft_error(vasp, thick_adslab, tmp_path):
    settings = vasp({"kind": "flipped", "with": ["Ni", "H"]})
    with pytest.raises(DftError, match=r"another magnetic state.*Ni \(atom 1\).* 0.60 .* -0.60"):
        compute_adsorption(thick_adslab, settings, tmp_path)


@pytest.mark.slow
def test_a_bulk_is_relaxed_with_spin_and_keeps_its_moments(vasp, archive, tmp_path):
    crystal = bulk("PtNi", "cesiumchloride", a=3.0)
    relaxed = relax_bulk_with_dft(crystal, "vasp", vasp().with_spin(), archive, [])
    assert [call["incar"]["MAGMOM"] for call in read_vasp_calls(tmp_path)] == ["1*1.0 1*0.0"] * 2
    assert relaxed.get_initial_magnetic_moments().tolist() == [0, 0.6]
