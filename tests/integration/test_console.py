"""Tests of the terminal output of a run."""

from types import SimpleNamespace

from support.studies import count_finished_rules

from aedflow.snakemake_adapter import progress


def test_brief_output_ends_with_candidates_failures_and_report_path(study):
    study.set_materials("Cu", "Pt", "Au")
    study.set_faults({"kind": "raise", "with": ["Au"]})
    study.full_log = False

    output = study.run_snakemake(expect_success=False)

    best, caveats, failure, report = output.splitlines()[-4:]
    assert best.strip().startswith("1. Pt, like Cu")
    assert caveats.startswith("Caveats: ") and "1 material failed" in caveats
    assert failure.startswith("Au failed at facets") and "injected calculator failure" in failure
    assert report == f"The report is {study.results / 'report.html'}"
    assert output.count("A job of relax_facets failed") == 1
    assert "jobid" not in output and "Traceback" not in output
    [log] = [word.rstrip(";") for word in output.split() if word.startswith(".snakemake/log")]
    assert count_finished_rules((study.directory / log).read_text()) == {"plan": 1, "keep_bulk": 1}


def test_dry_run_and_user_rule_errors_keep_snakemake_output(study):
    with (study.directory / "Snakefile").open("a") as snakefile:
        snakefile.write('\nrule mine:\n    output: "x"\n    shell: "false"\n')
    study.full_log = False
    assert "rule mine:\n    output: x" in study.run_snakemake("mine", "-n")
    assert "Error in rule mine" in study.run_snakemake("mine", expect_success=False)


def test_remaining_time_is_estimated_from_cost_and_not_job_count(monkeypatch):
    def make_task(cost, is_cached=False):
        workload = SimpleNamespace(atom_evaluation_count=cost)
        return SimpleNamespace(compute_kind="model", is_cached=is_cached, workload=workload)

    clock = SimpleNamespace(seconds=0)
    messages = []
    monkeypatch.setattr(progress, "time", SimpleNamespace(monotonic=lambda: clock.seconds))
    monkeypatch.setattr(progress, "log_notice", messages.append)
    reporter = progress.ProgressReporter()

    reporter.record_finished_task(make_task(500, is_cached=True), list)
    clock.seconds = 600
    reporter.record_finished_task(make_task(100), lambda: [make_task(300), None])
    clock.seconds = 601
    reporter.record_finished_task(None, lambda: [make_task(300)])

    assert messages == ["2 of 4 jobs done; model: 25%, about 30 min left at this rate."]
    assert reporter.format_progress({"model": 10**4}, 9, 601).endswith("model: 0%.")


def test_profile_without_logger_shows_every_job_and_the_summary(study):
    profile_path = study.directory / "profiles/default/config.yaml"
    profile_path.write_text(profile_path.read_text().partition("logger:")[0])
    study.full_log = False

    output = study.run_snakemake("--forcerun", "aggregate")

    assert count_finished_rules(output) == {"aggregate": 1, "all": 1}
    assert f"The report is {study.results / 'report.html'}" in output
