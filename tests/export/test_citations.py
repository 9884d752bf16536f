"""The references of a deposit follow the study's settings."""

from types import SimpleNamespace

import pytest
from pybtex.database import parse_string

from aedflow.config.study import Settings
from aedflow.export.deposit.citations import format_bibliography

FUNCTIONAL_KEYS = {"pbe", "rpbe", "d3", "d3_bj"}


@pytest.mark.parametrize(
    ("code", "overrides", "theory", "expected"),
    [
        ("vasp", {}, "EMT", {"rpbe"}),
        ("vasp", {"single_point_incar": {"GGA": "PE"}}, "EMT", {"pbe"}),
        ("gpaw", {"single_point_parameters": {"xc": "PBE"}}, "EMT", {"pbe"}),
        ("gpaw", {"single_point_parameters": {"xc": "BEEF-vdW"}}, "r2SCAN-D3(BJ)", {"d3", "d3_bj"}),
    ],
)
def test_cites_only_the_functionals_that_ran(tmp_path, code, overrides, theory, expected):
    settings = Settings.model_validate(
        {
            "materials": "materials.tsv",
            "bulk": {"relax": "model"},
            "validation": {"code": code},
            code: overrides,
        }
    )
    provenance = {
        "settings": settings.model_dump(mode="json"),
        "model": {"name": "custom", "theory": theory},
    }
    study = SimpleNamespace(provenance=provenance, directory=tmp_path, results=tmp_path)
    entries = parse_string(format_bibliography(study, None), "bibtex").entries
    assert FUNCTIONAL_KEYS.intersection(entries) == expected
    assert code in entries
