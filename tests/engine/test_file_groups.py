"""The processes of a job batch divide its groups of cache files among themselves."""

from types import SimpleNamespace

from aedflow.engine.batching import _compute_unclaimed_groups
from aedflow.engine.runner import TaskRunner


def test_process_computes_only_unclaimed_groups_and_continues_after_error(tmp_path):
    groups = [[tmp_path / f"{facet}-{name}.json" for name in ("H", "OH")] for facet in range(4)]
    computed_groups = []

    def compute(runner):
        computed_groups.append(runner.missing_files)
        if runner.missing_files == groups[0]:
            raise ArithmeticError("the first group fails")

    task = SimpleNamespace(
        cache_file_groups=groups,
        compute=compute,
        invalidation_time=0,
        is_forced=False,
        subject_name="Cu",
    )
    runner = TaskRunner(task, shared_potential=SimpleNamespace(batch_atoms=100))
    claims_directory = tmp_path / "claims"
    claims_directory.mkdir()
    (claims_directory / "1").touch()

    for _ in range(2):  # the second call is that of a process that starts late
        _compute_unclaimed_groups(runner, [task], claims_directory, process_count=2)

    assert sorted(computed_groups) == [groups[0], groups[2], groups[3]]
