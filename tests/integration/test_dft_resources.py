"""Tests that DFT estimates reach Snakemake, and are calibrated by finished calculations."""

import json
import re

from support.fakes import vasp

from aedflow.store.layout import DFT_COSTS_FILE


def test_ranks_follow_system_size_and_runtime_follows_cost_history(study, tmp_path):
    study.update_settings(
        validation={"code": "vasp", "refine": 0}, vasp=vasp.install_fake_vasp(tmp_path / "vasp")
    )

    def get_resources():
        output = study.run_snakemake("-n", "--config", "site={dft_tasks: 32, max_minutes: 100000}")
        jobs = re.findall(r"rule (compute_gas|validate):.*?resources: (.*?)\n", output, re.DOTALL)
        return {rule: dict(re.findall(r"(\w+)=(\d+)\b", resources)) for rule, resources in jobs}

    before = get_resources()
    assert (before["compute_gas"]["tasks"], before["validate"]["tasks"]) == ("1", "32")

    study.run_snakemake("--until", "compute_gas")
    [line] = (study.directory / DFT_COSTS_FILE).read_text().splitlines()
    slow_record = json.loads(line) | {"minutes": 500}
    slow_record["system"]["shape"] = "slab"
    (study.directory / DFT_COSTS_FILE).write_text(f"{json.dumps(slow_record)}\n" * 2)
    assert int(get_resources()["validate"]["runtime"]) > 10 * int(before["validate"]["runtime"])
