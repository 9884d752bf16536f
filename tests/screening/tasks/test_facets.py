"""Resuming an interrupted facet task, and batching across facets on a GPU."""

import time

import pytest
from ase.build import bulk
from support.models import get_relaxer
from support.studies import make_screening_context

from aedflow.engine.runner import TaskRunner
from aedflow.potentials.loader import load_potential
from aedflow.screening.tasks.bulk import KeepBulkTask
from aedflow.screening.tasks.facets import RelaxFacetsTask
from aedflow.store.serialization import read_adsorptions


def make_facets_task(directory, monkeypatch, facets, **settings):
    """Return the task for `facets` of Cu, after running its bulk task."""
    directory.mkdir(exist_ok=True)
    monkeypatch.chdir(directory)
    settings |= {
        "model": "emt",
        "bulk": {"relax": "none"},
        "facets": {"image_distance": 4, "only": [111, 100]},
    }
    context = make_screening_context({"Cu": bulk("Cu")}, **settings)
    TaskRunner(context.get(KeepBulkTask, material="Cu")).run()
    return context.get(RelaxFacetsTask, material="Cu", facets=facets)


class SimulatedKill(BaseException):
    pass


class CountingPotential:
    batch_atoms = 1

    def __init__(self, potential, interrupt_at=None):
        self.potential = potential
        self.interrupt_at = interrupt_at
        self.call_count = 0

    def evaluate(self, structures, stress=False):
        self.call_count += sum("H" in atoms.symbols and len(atoms) > 2 for atoms in structures)
        if self.call_count == self.interrupt_at:
            raise SimulatedKill
        return self.potential.evaluate(structures, stress)


@pytest.mark.slow
def test_resumes_from_truncated_journal(tmp_path, monkeypatch):
    def run_task(name, interrupt_at=None):
        task = make_facets_task(
            tmp_path / name, monkeypatch, "111", adsorbates=["H"], starts={"orientations": 25}
        )
        potential = CountingPotential(load_potential(task.plan.card), interrupt_at)
        monkeypatch.setattr(TaskRunner, "get_potential", lambda *_: potential)
        TaskRunner(task).run()
        adsorptions = read_adsorptions(task.facet_files[0].adsorption_files[0])
        return potential.call_count, adsorptions[0].configurations

    total_calls, expected = run_task("uninterrupted")
    completed_calls = int(0.4 * total_calls)
    with pytest.raises(SimulatedKill):
        run_task("resumed", interrupt_at=completed_calls)
    [journal] = tmp_path.rglob("*.journal")
    journal.write_bytes(journal.read_bytes()[:-40])
    remaining_calls, resumed = run_task("resumed")

    assert len(resumed) == len(expected) == 100
    assert [configuration.energy for configuration in resumed] == pytest.approx(
        [configuration.energy for configuration in expected], abs=1e-6
    )
    assert (
        total_calls - completed_calls
        < remaining_calls
        <= total_calls
        - completed_calls
        + 2 * max(configuration.force_calls for configuration in expected)
    )
    assert not list(tmp_path.rglob("*.journal"))


@pytest.mark.slow
def test_shared_gpu_batches_match_sequential_results(tmp_path, monkeypatch):
    emt = get_relaxer("emt").potential
    systems_per_batch = []

    class LargeBatchPotential:
        batch_atoms = 10_000

        def evaluate(self, structures, stress=False):
            systems_per_batch.append(
                len(
                    {
                        (atoms.get_volume(), atoms[-1].symbol)
                        for atoms in structures
                        if len(atoms) > 3
                    }
                )
            )
            time.sleep(0.02)  # simulates device latency, so that other requests queue up
            return emt.evaluate(structures, stress)

    def compute_energies(device):
        task = make_facets_task(tmp_path / device, monkeypatch, "100_to_111", adsorbates=["H", "O"])
        TaskRunner(task, device).run()
        adsorptions = [
            read_adsorptions(path)[0]
            for facet in task.facet_files
            for path in facet.adsorption_files
        ]
        return [
            configuration.energy
            for adsorption in adsorptions
            for configuration in adsorption.configurations
        ]

    monkeypatch.setattr(TaskRunner, "get_potential", lambda *_: LargeBatchPotential())
    sequential_energies = compute_energies("cpu")
    assert max(systems_per_batch) == 1

    assert compute_energies("cuda") == pytest.approx(sequential_energies, abs=1e-6)
    assert max(systems_per_batch) > 1
