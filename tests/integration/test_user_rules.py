"""Run the example rules of docs/how-to/extending.md verbatim."""

import re

import pandas as pd
import pytest
from ruamel.yaml import YAML
from support.studies import StudyHarness, count_finished_rules

from aedflow.template import TEMPLATE_ROOT


def read_code_block(language):
    [code] = re.findall(
        rf"```{language}\n(.*?)```", (TEMPLATE_ROOT / "docs/how-to/extending.md").read_text(), re.S
    )
    return code


def test_documented_rules_run_and_rerun_on_changed_params(tmp_path):
    user_settings = YAML(typ="safe").load(read_code_block("yaml"))["user"]
    study = StudyHarness(
        tmp_path / "study",
        ["Cu"],
        user=user_settings,
        facets={"only": [111], "image_distance": 5},
    )
    with (study.directory / "Snakefile").open("a") as snakefile:
        snakefile.write("\n\n" + read_code_block("python"))
    command = read_code_block("sh").split()

    assert count_finished_rules(study.run(*command)).keys() >= {
        "relax_facets",
        "aggregate",
        "rescore",
    }

    table = pd.read_csv(study.results / "second_opinion.csv")
    kept_energies = study.read_table("configurations").query("status == 'kept'")["energy"]
    relative_energies = (kept_energies - kept_energies.min()).loc[
        lambda energies: energies <= user_settings["window"]
    ]
    assert table["energy"].tolist() == pytest.approx(relative_energies.tolist())
    assert len(table) > 1
    assert table["second"].between(0, 1).all()
    assert table["second"].tolist() != pytest.approx(table["energy"].tolist(), abs=1e-4)

    study.update_settings(user=user_settings | {"window": 0})
    assert set(count_finished_rules(study.run(*command))) == {"second_opinion"}
    assert len(pd.read_csv(study.results / "second_opinion.csv")) == 1
