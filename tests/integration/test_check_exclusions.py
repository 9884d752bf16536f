"""`aedflow check` names the materials that a run would exclude."""

import pytest
from support.studies import StudyHarness

from aedflow.cli.study import check
from aedflow.errors import InputError

pytestmark = pytest.mark.usefixtures("enter_tmp_path")


def test_reports_each_excluded_material_with_reason(tmp_path, capsys):
    study = StudyHarness(
        tmp_path / "study", ["Cu", "W", "Po"], model="7net-0", adsorbates=["H", "O"]
    )

    check(study=study.directory)

    output = capsys.readouterr().out
    assert "W is excluded: 7net-0 must not be used for O with W" in output
    assert "Po is excluded: 7net-0 does not cover Po" in output
    assert "Cu is excluded" not in output
    assert "ready to run, without 2 of its materials" in output
    assert not study.results.exists()


def test_fails_if_all_materials_are_excluded(tmp_path):
    study = StudyHarness(tmp_path / "study", ["Rh"], model="emt", references=[])
    with pytest.raises(InputError, match="every material is excluded"):
        check(study=study.directory)


def test_reports_exclusions_before_downloading(tmp_path, monkeypatch, capsys):
    monkeypatch.setattr("aedflow.potentials.registry.download.needs_download", lambda name: True)
    monkeypatch.setenv("MP_API_KEY", "")
    monkeypatch.setenv("HOME", str(tmp_path))
    study = StudyHarness(tmp_path / "study", ["Cu", "Yb"], model="7net-omni")
    with (study.directory / "config/materials.tsv").open("a") as table:
        table.write("\nZn\tmp-79")

    with pytest.raises(InputError, match="MP_API_KEY"):
        check(study=study.directory)

    output = capsys.readouterr().out
    assert "Yb is excluded: 7net-omni (task oc20) does not cover Yb" in output
    assert "yet to be downloaded" in output
