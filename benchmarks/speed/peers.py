"""Relax the same structures with serial ASE, TorchSim and aedflow, on a GPU if available.

A runner takes groups of structures, and returns its force call count and the seconds to exclude
from its time.
"""

from importlib.util import find_spec

import numpy as np
import torch

from aedflow.potentials.devices import choose_device
from aedflow.potentials.loader import load_potential
from benchmarks.speed import aedflow_runs, recipe
from benchmarks.speed.cases import (
    ADSORBATES,
    FACETS,
    FMAX,
    MAX_STEPS,
    MODEL,
    Timer,
    get_card,
    get_potential,
    get_stock_calculator,
)

SERIAL_SAMPLE_SIZE = 6  # structures that ASE relaxes; its time is extrapolated to all
MODELS = {"cpu": [MODEL], "cuda": [MODEL, "7net-l3i5"]}
MAX_GROUP_SIZE = {"cpu": 1, "cuda": 4}  # structures per adsorbate and facet
CPU_FACETS = [("In", (1, 0, 1)), ("InPd2", (0, 0, 1))]


def synchronize_device(device):
    if device == "cuda":
        torch.cuda.synchronize()


def make_ase_runner(model_name, device):
    calculator = get_stock_calculator(model_name, device)

    def relax_groups(groups):
        results = [
            recipe.relax_with_lbfgs(atoms, calculator) for group in groups for atoms in group
        ]
        return sum(result.force_calls for result in results), 0

    return relax_groups


def make_torchsim_runner(model_name, device, optimizer):
    import torch_sim
    from sevenn.torchsim import SevenNetModel

    batch_sizes = []
    neighbor_seconds = []

    def build_timed_neighbor_list(*arguments):
        synchronize_device(device)
        with Timer() as timer:
            neighbor_list = torch_sim.neighbors.torchsim_nl(*arguments)
            synchronize_device(device)
        neighbor_seconds.append(timer.seconds)
        return neighbor_list

    model = SevenNetModel(
        str(get_card(model_name).path), neighbor_list_fn=build_timed_neighbor_list, device=device
    )
    model.register_forward_pre_hook(lambda _, inputs: batch_sizes.append(inputs[0].n_systems))

    def relax_groups(groups):
        structures = [atoms for group in groups for atoms in group]
        state = torch_sim.io.atoms_to_state(structures, model.device, model.dtype)
        assert state.constraints, "this TorchSim version drops constraints; install 0.8 or newer"
        batch_sizes.clear()
        neighbor_seconds.clear()
        torch_sim.optimize(
            state,
            model,
            optimizer=torch_sim.Optimizer[optimizer],
            convergence_fn=torch_sim.generate_force_convergence_fn(FMAX),
            max_steps=MAX_STEPS,
            steps_between_swaps=1,
        )
        return sum(batch_sizes), sum(neighbor_seconds)

    return relax_groups


def make_aedflow_runner(potential, device):
    """Return a runner that, like the peers, relaxes every structure without early stopping."""

    def relax_groups(groups):
        relaxer = aedflow_runs.make_relaxer(potential)
        tasks = [lambda task_relaxer, group=group: task_relaxer.relax(group) for group in groups]
        run_tasks = relaxer.run_concurrently if device == "cuda" else relaxer.run_sequentially
        return sum(result.force_calls for results in run_tasks(tasks) for result in results), 0

    return relax_groups


def sample_structure_groups(model_name, device):
    """Sample a group per adsorbate and facet. A CPU gets fewer, since the peers are slow on it."""
    rng = np.random.default_rng(0)
    groups = []
    for facet in FACETS if device == "cuda" else CPU_FACETS:
        termination = aedflow_runs.choose_termination(*facet, get_potential(model_name, device))
        for adsorbate in ADSORBATES:
            structures = aedflow_runs.build_initial_structures(
                termination.ideal, termination.relaxed, adsorbate
            )
            indices = rng.permutation(len(structures))[: MAX_GROUP_SIZE[device]]
            groups.append([structures[index] for index in indices])
    return groups


def compare_peers():
    device = choose_device("auto")
    for model_name in MODELS[device]:
        compare_runners(model_name, device)


def compare_with_torchsim():
    """Compare only with the fastest peer, TorchSim's LBFGS, on a GPU."""
    if choose_device("auto") != "cuda" or not find_spec("torch_sim"):
        print("Against TorchSim's LBFGS: not measured, since it needs a GPU and TorchSim")
        return
    groups = sample_structure_groups(MODEL, "cuda")
    runners = {
        "aedflow": (make_aedflow_runner(get_potential(MODEL, "cuda"), "cuda"), groups),
        "TorchSim, lbfgs": (make_torchsim_runner(MODEL, "cuda", "lbfgs"), groups),
    }
    time_runners(runners, groups, f"{MODEL} on the GPU")


def compare_runners(model_name, device):
    groups = sample_structure_groups(model_name, device)
    structures = [atoms for group in groups for atoms in group]
    indices = np.random.default_rng(0).permutation(len(structures))[:SERIAL_SAMPLE_SIZE]
    serial_groups = [[structures[index] for index in indices]]
    plain_card = get_card(model_name).model_copy(update={"accelerate": False})
    plain_potential = load_potential(plain_card, device)
    runners = {
        "aedflow": (make_aedflow_runner(get_potential(model_name, device), device), groups),
        "aedflow, accelerate: false": (make_aedflow_runner(plain_potential, device), groups),
        "serial ASE, LBFGS": (make_ase_runner(model_name, device), serial_groups),
    }
    if find_spec("torch_sim"):
        for optimizer in ("lbfgs", "bfgs", "fire") if model_name == MODEL else ("lbfgs",):
            runner = make_torchsim_runner(model_name, device, optimizer)
            runners[f"TorchSim, {optimizer}"] = runner, groups
    else:
        print("Skipping TorchSim, which is not installed (it requires Python 3.12)")
    time_runners(runners, groups, f"{model_name} on the {device}")


def time_runners(runners, groups, title):
    """Time each runner. TorchSim's time excludes neighbor lists, whose backend is optional."""
    structures = [atoms for group in groups for atoms in group]
    print(f"{title}, {len(structures)} structures (target on a GPU: 10 times TorchSim)")
    seconds = {}
    for label, (runner, runner_groups) in runners.items():
        runner([groups[0][:2]])  # the first calls compile and optimize
        with Timer() as timer:
            call_count, excluded_seconds = runner(runner_groups)
        structure_count = sum(map(len, runner_groups))
        seconds[label] = (timer.seconds - excluded_seconds) * len(structures) / structure_count
        message = (
            f"  {label}: {call_count / structure_count:.1f} calls per structure, "
            f"{seconds[label]:.2f} s, {seconds[label] / seconds['aedflow']:.1f} times aedflow's"
        )
        if excluded_seconds:
            message += f" (and {excluded_seconds:.1f} s of neighbor lists)"
        print(message, flush=True)
        torch.cuda.empty_cache()
