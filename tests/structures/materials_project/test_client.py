"""Downloading and caching crystals, against a fake Materials Project server."""

import json
import socket
import subprocess
import sys
import traceback

import pytest
from ase import Atoms
from ase.build import bulk
from ase.data import atomic_numbers, reference_states
from pymatgen.core import SETTINGS, Structure
from support.crystals import build_l12_crystal
from support.fakes.materials_project import (
    FAKE_API_KEY,
    make_material_document,
    serve_materials_project,
)
from support.reference_data import get_reference_data_path

from aedflow.errors import InputError
from aedflow.structures.materials_project import client
from aedflow.structures.materials_project.cache import download_materials, validate_download_request
from aedflow.structures.materials_project.phases import (
    PHASE_SYMPRECS,
    STANDARD_PHASES,
    is_standard_phase,
)

MATERIALS = [
    make_material_document("mp-30", bulk("Cu")),
    make_material_document("mp-79", bulk("Zn")),
    make_material_document("mp-126", bulk("Pt")),
    make_material_document("mp-987", bulk("CuZn", "cesiumchloride", a=2.96)),
    make_material_document("mp-30856", build_l12_crystal("Zn", "Pt", 3.9)),
    make_material_document("mp-1001", bulk("CuPt", "cesiumchloride", a=3.0)),
    make_material_document("mp-1002", bulk("CuPt", "rocksalt", a=5.0)),
    make_material_document("mp-2001", bulk("Cu", "bcc", a=2.87), is_stable=False),
    make_material_document("mp-2002", build_l12_crystal("Zn", "Cu", 3.9), theoretical=True),
    make_material_document("mp-2003", build_l12_crystal("Cu", "Zn", 3.9), deprecated=True),
    make_material_document("mp-2004", bulk("CuZnPt", "fluorite", a=6.0)),
]


@pytest.fixture(autouse=True)
def service(monkeypatch):
    """Serve the fake, and fail the test before any other address is resolved."""
    resolve = socket.getaddrinfo
    with serve_materials_project(MATERIALS) as fake:

        def resolve_fake_only(host, port, *args, **kwargs):
            if (host, port) != ("127.0.0.1", fake.port):
                pytest.fail(f"the client tried to reach {host}:{port}")
            return resolve(host, port, *args, **kwargs)

        monkeypatch.setattr(socket, "getaddrinfo", resolve_fake_only)
        monkeypatch.delitem(SETTINGS, "PMG_MAPI_KEY", raising=False)
        monkeypatch.setenv("no_proxy", "127.0.0.1")
        for name, value in fake.environment.items():
            monkeypatch.setenv(name, value)
        yield fake


def get_names(downloaded):
    return [name for name, _ in downloaded]


EXPECTED_NAMES = ["Cu", "CuPt_mp-1001", "CuPt_mp-1002", "Pt", "Zn", "ZnCu", "ZnPt3"]


@pytest.mark.slow
def test_search_finds_stable_observed_elements_and_binaries(service, tmp_path):
    materials = download_materials(["Cu", "zn", "PT "], [], tmp_path)
    records = [json.loads(path.read_bytes()) for _, path in materials]
    assert get_names(materials) == EXPECTED_NAMES
    assert records[0]["material_id"] == "mp-30"
    assert Structure.from_dict(records[0]).volume == pytest.approx(bulk("Cu").get_volume())
    assert {record["database_version"] for record in records} == {service.version}


def test_enabling_ternaries_requests_only_ternary_systems(service, tmp_path):
    elements = ["Cu", "Zn", "Pt"]
    download_materials(elements, [], tmp_path)
    service.materials[:] = [MATERIALS[-1]]
    assert set(get_names(download_materials(elements, [], tmp_path, ternaries=True))) == {
        *EXPECTED_NAMES,
        "ZnCuPt",
    }
    assert get_names(download_materials(elements, [], tmp_path)) == EXPECTED_NAMES
    assert (
        "the limit is 30"
        in validate_download_request(list(atomic_numbers)[20:51], [], tmp_path, True)[0]
    )


def build_double_hcp(element, a):
    stacking = [(0, 0, 0), (1 / 3, 2 / 3, 0.25), (0, 0, 0.5), (2 / 3, 1 / 3, 0.75)]
    return Atoms([element] * 4, scaled_positions=stacking, cell=[a, a, 3.26 * a, 90, 90, 120])


@pytest.mark.slow
@pytest.mark.parametrize("hull_is_observed", [True, False])
def test_standard_phase_is_selected_regardless_of_hull(service, tmp_path, hull_is_observed):
    phases_by_element = {
        "Ag": (bulk("Ag"), build_double_hcp("Ag", 2.9)),
        "Co": (bulk("Co").repeat((2, 1, 1)), bulk("Co", "fcc", a=3.5)),
        "In": (bulk("In"), bulk("In", "fcc", a=4.7)),
        "K": (bulk("K"), bulk("K", "orthorhombic", a=4.0, b=4.3, c=4.6)),
        "Y": (bulk("Y"), build_double_hcp("Y", 3.6)),  # in one space group
    }
    service.materials.clear()
    for number, (standard, on_hull) in enumerate(phases_by_element.values(), start=1):
        service.materials += [
            make_material_document(f"mp-{number}0", on_hull, theoretical=not hull_is_observed),
            make_material_document(
                f"mp-{number}1", standard, is_stable=False, deprecated=True, above_hull=0.001
            ),
            make_material_document(
                f"mp-{number}2", standard, is_stable=False, theoretical=True, above_hull=0.002
            ),
            make_material_document(f"mp-{number}3", standard, is_stable=False, above_hull=0.2),
            make_material_document(f"mp-{number}4", standard, is_stable=False, above_hull=None),
            make_material_document(f"mp-{number}5", standard, is_stable=False),
        ]

    materials = download_materials(list(phases_by_element), [], tmp_path)

    assert [(name, path.stem) for name, path in materials] == [
        (element, f"mp-{number}5") for number, element in enumerate(phases_by_element, start=1)
    ]


def test_nonstandard_phase_name_includes_its_id(service, tmp_path, caplog):
    service.materials.append(make_material_document("mp-10597", build_double_hcp("Ag", 2.9)))
    assert get_names(download_materials(["Ag", "Au"], [], tmp_path)) == ["Ag_mp-10597"]
    assert "usual phase of Au; it is left out" in caplog.text


@pytest.mark.slow
def test_standard_phases_match_ase_reference_states():
    lattices = {"fcc", "bcc", "hcp", "diamond", "bct"}
    # ASE gives double hcp as hcp and carbon as diamond, and can't build selenium's chains.
    for element in STANDARD_PHASES.keys() - {"C", "La", "Pr", "Nd", "Pm", "Se", "Te"}:
        if (reference_states[atomic_numbers[element]] or {}).get("symmetry") in lattices:
            assert is_standard_phase(Structure.from_ase_atoms(bulk(element)), 0.01), element


@pytest.mark.parametrize(
    ("material_id", "is_standard"),
    [("mp-142", True), ("mp-35", True), ("mp-54", True), ("mp-79", True), ("mp-1184502", False)],
    ids=["Ga", "Mn", "Co", "Zn", "In in R-3m"],
)
def test_real_entries_are_classified_by_phase(material_id, is_standard):
    structure = Structure.from_file(get_reference_data_path(f"bulks/{material_id}.cif"))
    assert (
        any(is_standard_phase(structure, tolerance) for tolerance in PHASE_SYMPRECS) == is_standard
    )


def test_search_is_independent_of_pagination_and_order(service, monkeypatch, tmp_path):
    monkeypatch.setattr(client, "PAGE_SIZE", 1)
    service.materials.reverse()
    assert get_names(download_materials(["Pt", "Zn", "Cu"], [], tmp_path)) == EXPECTED_NAMES
    assert {"1", "2", "3"} <= {query.get("_skip") for query in service.queries}


def test_the_papers_elements_cover_every_pair_once(service, tmp_path):
    elements = "K V Mn Fe Co Ni Cu Zn Ga Y Ru Rh Pd Ag In Ir Pt Au"
    assert get_names(download_materials(elements.split(), [], tmp_path)) == EXPECTED_NAMES
    requested = [
        system
        for query in service.queries
        if "_fields" in query
        for system in query["chemsys"].split(",")
    ]
    assert len(requested) == len(set(requested)) == 18 + 153


def test_incomplete_response_is_not_cached(service, monkeypatch, tmp_path):
    monkeypatch.setattr(client, "PAGE_SIZE", 2)
    service.drop_later_pages = True
    with pytest.raises(InputError, match="2 of 4"):
        download_materials(["Cu", "Zn", "Pt"], [], tmp_path)
    service.drop_later_pages = False
    assert get_names(download_materials(["Cu", "Zn", "Pt"], [], tmp_path)) == EXPECTED_NAMES


def test_empty_responses_raise_or_are_cached(service, tmp_path):
    assert download_materials([], [], tmp_path) == []
    with pytest.raises(InputError, match="no stable, observed phase of Au"):
        download_materials(["Au"], [], tmp_path)
    with pytest.raises(InputError, match="has no mp-5;"):
        download_materials([], ["mp-30", "mp-5"], tmp_path)
    assert get_names(download_materials(["Au", "Cu"], [], tmp_path)) == ["Cu"]
    service.queries.clear()
    assert get_names(download_materials(["Au", "Cu"], [], tmp_path)) == ["Cu"]
    assert not service.queries


def test_ids_keep_their_order_and_may_be_unstable_phases(tmp_path):
    materials = download_materials([], ["mp-2001", " MP-79", "mp-30"], tmp_path)
    assert get_names(materials) == ["Cu_mp-2001", "Zn", "Cu_mp-30"]


def test_alphabetic_ids_are_aliases_of_numeric_ids(service, tmp_path):
    service.letter_ids = True
    materials = download_materials(["Cu"], ["mp-aaaaaabe", "mp-79"], tmp_path)
    assert materials == [("Cu", tmp_path / "mp-30.json"), ("Zn", tmp_path / "mp-79.json")]
    service.queries.clear()
    assert download_materials(["Cu"], ["mp-aaaaaabe", "mp-79"], tmp_path) == materials
    assert not service.queries


def test_rate_limit_is_retried_a_bounded_number_of_times(service, tmp_path):
    service.rate_limited_count = 2
    assert get_names(download_materials([], ["mp-30"], tmp_path)) == ["Cu"]
    service.rate_limited_count = 100
    with pytest.raises(InputError, match="limiting your requests"):
        download_materials([], ["mp-79"], tmp_path)
    assert service.rate_limited_count > 90


@pytest.mark.parametrize(
    ("key", "message"), [("w" * 32, "refused"), ("legacy-key", "32 characters")]
)
def test_invalid_key_error_omits_the_key(monkeypatch, tmp_path, key, message):
    monkeypatch.setenv("MP_API_KEY", key)
    with pytest.raises(InputError, match=message) as raised:
        download_materials(["Cu"], [], tmp_path)
    assert key not in "".join(traceback.format_exception(raised.value))


def test_key_from_pymatgen_settings_is_not_written_to_cache(monkeypatch, tmp_path):
    monkeypatch.delenv("MP_API_KEY")
    monkeypatch.setitem(SETTINGS, "PMG_MAPI_KEY", FAKE_API_KEY)
    assert get_names(download_materials(["Cu"], [], tmp_path)) == ["Cu"]
    assert not any(FAKE_API_KEY in path.read_text() for path in tmp_path.iterdir())


def test_unavailable_service_raises_input_error(service, monkeypatch, tmp_path):
    monkeypatch.setenv("MP_API_ENDPOINT", service.environment["MP_API_ENDPOINT"] + "elsewhere/")
    with pytest.raises(InputError, match="could not be reached"):
        download_materials([], ["mp-79"], tmp_path)


def test_new_release_preserves_cache_and_requests_only_missing_entries(service, tmp_path):
    first = download_materials(["Cu", "Zn"], [], tmp_path)
    contents = [path.read_bytes() for _, path in first]
    assert Structure.from_file(first[2][1]).composition.reduced_formula == first[2][0] == "ZnCu"
    assert json.loads(contents[0])["database_version"] == service.version

    service.materials[0] = make_material_document("mp-30", bulk("Cu", a=3.7))
    service.materials.append(make_material_document("mp-4000", build_l12_crystal("Cu", "Zn", 3.9)))
    service.queries.clear()
    second = download_materials(["Cu", "Zn", "Pt"], ["mp-2001", "mp-30"], tmp_path)

    assert get_names(second) == [*EXPECTED_NAMES[1:], "Cu_mp-2001", "Cu"]
    assert set(first) < set(second)
    assert [path.read_bytes() for _, path in first] == contents
    requested = {query.get("chemsys") or query["material_ids"] for query in service.queries}
    assert requested == {"Pt", "Cu-Pt,Pt-Zn", "mp-2001"}
    assert download_materials(["Cu", "Zn"], [], tmp_path) == first


def test_deleted_file_is_downloaded_again_under_the_same_name(tmp_path):
    first = download_materials(["Cu", "Zn"], [], tmp_path)
    first[0][1].unlink()
    assert download_materials(["Cu", "Zn"], [], tmp_path) == first
    assert first[0][1].exists()


@pytest.mark.slow
def test_a_cached_study_needs_no_key_client_or_network(service, monkeypatch, tmp_path):
    download_materials(["Cu", "Zn"], ["mp-126"], tmp_path)
    monkeypatch.delenv("MP_API_KEY")
    service.queries.clear()
    script = (
        "import sys, pathlib\n"
        "from aedflow.structures.materials_project.cache import download_materials\n"
        "print(len(download_materials(['Cu', 'Zn'], ['mp-126'], pathlib.Path(sys.argv[1]))))\n"
        "print('mp_api' in sys.modules)"
    )
    output = subprocess.check_output([sys.executable, "-c", script, tmp_path], text=True)
    assert output.split() == ["4", "False"]
    assert validate_download_request(["Cu"], ["mp-79", "mp-126"], tmp_path) == []
    assert "MP_API_KEY" in validate_download_request(["Cu", "Pt"], [], tmp_path)[0]
    assert not service.queries


@pytest.mark.parametrize(
    ("elements", "ids", "message"),
    [(["Cu", "Zz"], [], "Zz is not an element"), ([], ["../mp-30"], "not a Materials Project id")],
)
def test_invalid_input_is_rejected_before_any_request(service, tmp_path, elements, ids, message):
    assert message in validate_download_request(elements, ids, tmp_path)[0]
    with pytest.raises(InputError, match=message):
        download_materials(elements, ids, tmp_path)
    assert not service.queries
