"""Evaluate the nanocluster surrogates on the data sets that `nanoclusters_data` wrote.

python -m benchmarks.nanoclusters DIRECTORY [curves] [descriptors] [active] [speed]
"""

import sys
import time
from dataclasses import replace
from pathlib import Path

import numpy as np
import pandas as pd

from aedflow.nanoclusters.geometry.scans import sample_scan_positions
from aedflow.nanoclusters.report.learning import DESCRIPTOR_LABELS
from aedflow.nanoclusters.report.tables import compute_accuracy_metrics
from aedflow.nanoclusters.surrogate import kernel_ridge
from aedflow.nanoclusters.surrogate.dataset import Dataset
from aedflow.nanoclusters.surrogate.descriptors import make_default_descriptor
from aedflow.nanoclusters.surrogate.learning_curves import Experiments, scan_parameters
from aedflow.nanoclusters.surrogate.model import Surrogate, calibrate_surrogate
from aedflow.nanoclusters.surrogate.sampling import select_farthest_points, simulate_active_learning
from benchmarks.nanoclusters_data import PAPER_FILES, read_paper_cluster
from tests.support.grid_search import run_grid_search

TRAINING_SIZES = {"Mo21S30": 2000, "Au40Cu40": 2000, "AuCu13": 2000, "MoS2": 4000}
TRANSFER_TARGETS = {"AuCu13": "Au40Cu40", "MoS2": "Mo21S30"}
ROUND_SIZES = [20, 30, 40, 60, 80, 110, 150, 200, 260, 330, 420, 520, 650]
POOL_SIZE = 2000


def load_dataset(directory, name, training_size, test_size=1000):
    dataset = Dataset.read(directory / f"{name}.json")
    parts = (
        dataset.select_labeled("train")[:training_size],
        dataset.select_labeled("test")[:test_size],
        dataset.select_labeled("site"),
    )
    return replace(dataset, points=pd.concat([part.points for part in parts]))


def print_values(label, values):
    print(
        f"  {label}:",
        ", ".join(f"{name} {value:.3f}" for name, value in values.items()),
        flush=True,
    )


def print_accuracy(label, model, dataset):
    print_values(label, compute_accuracy_metrics(model.evaluate_dataset(dataset)))


def compute_learning_curves(directory):
    for name, training_size in TRAINING_SIZES.items():
        dataset = load_dataset(directory, name, training_size)
        experiments = Experiments(scan_parameters("soap", dataset), dataset)
        print(name, len(dataset.clusters), "clusters", experiments.descriptor.parameters)
        print_values(
            "curve", dict(zip(*experiments.compute_learning_curve().values(), strict=True))
        )
        model = experiments.build_surrogate()
        print_accuracy("test points", model, experiments.test)
        if name in TRANSFER_TARGETS:
            print_values("single and joint models", experiments.compare_single_and_joint_models())
            print_accuracy("relaxed sites", model, dataset.select_labeled("site"))
            target_dataset = load_dataset(directory, TRANSFER_TARGETS[name], 0)
            print_accuracy(TRANSFER_TARGETS[name], model, target_dataset.select_labeled("test"))
            print_accuracy("clusters held out", *experiments.build_transfer_model())


def compare_descriptors(directory):
    for name in PAPER_FILES:
        dataset = load_dataset(directory, name, 300, 300)
        errors = {}
        for descriptor_name in DESCRIPTOR_LABELS:
            experiments = Experiments(scan_parameters(descriptor_name, dataset), dataset)
            errors[descriptor_name] = experiments.compute_test_error(experiments.full_model)
        print_values(name, errors)


def interpolate_required_labels(sizes, errors, target):
    """Return the size at which `errors` first reaches `target`, by log-log interpolation."""
    if not (errors <= target).any():
        return np.nan
    crossing_index = max(1, (errors <= target).argmax())
    pair = [crossing_index, crossing_index - 1]
    return np.exp(np.interp(np.log(target), np.log(errors[pair]), np.log(np.array(sizes)[pair])))


def compare_sampling_methods(directory):
    """Compare learning curves on the random test points, averaged over five random pools."""
    sizes = {"random": [*ROUND_SIZES, 800], "farthest": ROUND_SIZES, "active": ROUND_SIZES}
    for name in TRAINING_SIZES:
        dataset = load_dataset(directory, name, 4000)
        experiments = Experiments(make_default_descriptor("soap", dataset.elements), dataset)
        errors = {method: [] for method in sizes}
        for seed in range(5):
            pool = np.random.default_rng(seed).permutation(len(experiments.training))[:POOL_SIZE]
            features, energies = experiments.features[pool], experiments.training.energies[pool]
            orders = {
                "random": pool,
                "farthest": pool[select_farthest_points(features, ROUND_SIZES[-1])],
                "active": pool[simulate_active_learning(features, energies, ROUND_SIZES)],
            }
            for method, order in orders.items():
                errors[method].append(
                    [
                        experiments.compute_test_error(experiments.fit_subset(order[:size]))
                        for size in sizes[method]
                    ]
                )
        means = {method: np.mean(seed_errors, axis=0) for method, seed_errors in errors.items()}
        print(name, {method: mean.round(3).tolist() for method, mean in means.items()})
        for target in (0.1, means["random"][-1]):
            required_labels = {
                method: interpolate_required_labels(sizes[method], means[method], target)
                for method in sizes
            }
            print_values(
                f"{target:.3f} eV",
                required_labels | {"ratio": required_labels["active"] / required_labels["random"]},
            )


def time_surrogate(directory):
    dataset = load_dataset(directory, "Au40Cu40", 3000)
    experiments = Experiments(make_default_descriptor("soap", dataset.elements), dataset)
    features, energies = experiments.features, experiments.training.energies
    start_time = time.perf_counter()
    tuning = kernel_ridge.search_hyperparameters(features, energies)
    ridge = kernel_ridge.fit_ridge(features, energies, *tuning.best_parameters)
    fit_end_time = time.perf_counter()
    search = run_grid_search(features, energies, tuning.gammas)
    seconds = {
        "aedflow": fit_end_time - start_time,
        "GridSearchCV": time.perf_counter() - fit_end_time,
    }
    print_values(
        "tuning and fitting, s", seconds | {"ratio": seconds["GridSearchCV"] / seconds["aedflow"]}
    )
    reference_predictions = search.predict(experiments.test_features) + energies.mean()
    print("  chosen:", tuning.best_parameters, search.best_params_)
    print(
        "  largest difference, eV:",
        np.abs(ridge.predict(experiments.test_features) - reference_predictions).max(),
    )

    calibrate_surrogate(experiments.descriptor, ridge, features, energies).save(
        directory / "Au40Cu40.npz"
    )
    cluster, _ = read_paper_cluster("Au40Cu40")
    start_time = time.perf_counter()
    Surrogate.load(directory / "Au40Cu40.npz").predict(
        cluster, sample_scan_positions(cluster, 10_000, 0)
    )
    print_values(
        "loading, and predicting 10,000 positions", {"s": time.perf_counter() - start_time}
    )


PARTS = {
    "curves": compute_learning_curves,
    "descriptors": compare_descriptors,
    "active": compare_sampling_methods,
    "speed": time_surrogate,
}

if __name__ == "__main__":
    for part in sys.argv[2:] or PARTS:
        PARTS[part](Path(sys.argv[1]))
