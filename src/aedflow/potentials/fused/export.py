"""Export a SevenNet model as an architecture and plain arrays, with constants folded in.

This is the only part of the fused CPU path that needs torch. It runs once per model and task.
"""

from collections import defaultdict
from copy import deepcopy
from functools import partial
from itertools import accumulate
from statistics import mode
from typing import Any

import numpy as np
import sevenn._keys as keys
import torch
from e3nn import o3
from scipy.interpolate import BSpline, make_lsq_spline
from sevenn.nn.self_connection import SelfConnectionIntro

from aedflow.potentials.fused.architecture import (
    Activation,
    Architecture,
    Block,
    Convolution,
    Gating,
    Layer,
    Linear,
    Matrix,
    TensorProductPath,
)
from aedflow.potentials.fused.cpu.dense import pack_matrix
from aedflow.potentials.fused.monomials import get_monomial_powers

Arrays = dict[str, np.ndarray]
Irrep = tuple[int, int]
# A matrix per irrep, (sources, targets) or (species, sources, targets); a bias on even scalars.
Affine = tuple[dict[Irrep, np.ndarray], np.ndarray | None]

SPLINE_SPACING = 0.02  # Å
_TEST_AMPLITUDE = 1024.0  # large enough that subtracting the bias loses no precision
_ACTIVATIONS: dict[Any, Activation] = {torch.nn.functional.silu: "silu", torch.tanh: "tanh"}


class UnsupportedArchitectureError(Exception):
    """Raised if the fused kernels do not support a model's architecture."""


@torch.no_grad()
def export_model(model: Any, task: str | None) -> tuple[Architecture, Arrays]:
    """Export `model` for `task`. The arrays have the keys that `cpu.network.Network` reads."""
    modules = dict(model.named_children())
    if "reduce_hidden_to_energy" not in modules:
        raise UnsupportedArchitectureError("its readout is a neural network")
    if not model.edge_embedding.spherical.sph.normalize:
        raise UnsupportedArchitectureError("its spherical harmonics are not normalized")
    model.set_is_batch_data(False)
    extractor = _LinearMapExtractor(model, task)
    splines = _Splines(model)

    arrays = {
        "species": model.z_to_onehot_tensor.numpy(),
        "embedding": extractor.run(modules["onehot_to_feature_x"], extractor.one_hot).numpy(),
        "harmonics": _fit_harmonic_coefficients(model.edge_embedding.spherical),
        "first_rows": splines.first_rows,
        "row_polynomials": splines.row_polynomials,
    }
    layers = []
    for index in range(sum(name.endswith("_convolution") for name in modules)):
        prefix = f"{index}_"
        parts = {name.removeprefix(prefix): module for name, module in modules.items()}
        layer, weights = _export_layer(parts, extractor, splines, is_first=index == 0)
        layers.append(layer)
        arrays |= {f"{index}.{name}": array for name, array in weights.items()}
    if [block.irrep for block in layers[-1].outputs] != [(0, 1)]:
        raise UnsupportedArchitectureError("its last layer has more than even scalars")
    arrays |= _export_readout(modules, extractor, layers[-1].outputs[0].channels)
    return Architecture(cutoff=model.cutoff, layers=tuple(layers)), arrays


def _get_columns(irreps: Any) -> dict[Irrep, np.ndarray]:
    """Map each irrep to its column indices in e3nn's layout, of shape (components, channels)."""
    parts = defaultdict(list)
    for (channels, irrep), span in zip(irreps, irreps.slices(), strict=True):
        parts[irrep.l, irrep.p].append(np.arange(span.start, span.stop).reshape(channels, -1).T)
    return {irrep: np.hstack(columns) for irrep, columns in parts.items()}


def _build_layout(columns: dict[Irrep, np.ndarray]) -> dict[Irrep, Block]:
    offsets = accumulate((indices.size for indices in columns.values()), initial=0)
    return {
        irrep: Block(degree=irrep[0], parity=irrep[1], channels=indices.shape[1], offset=offset)
        for (irrep, indices), offset in zip(columns.items(), offsets, strict=False)
    }


def _build_distinct_layout(irreps: Any) -> dict[Irrep, Block]:
    blocks = _build_layout(_get_columns(irreps))
    if len(blocks) != len(irreps):
        raise UnsupportedArchitectureError(f"its features {irreps} repeat an irrep")
    return blocks


class _LinearMapExtractor:
    """Extract a model's linear maps by evaluating them, independent of e3nn's conventions."""

    def __init__(self, model: Any, task: str | None) -> None:
        self.one_hot = torch.eye(model.onehot_idx_to_onehot.num_classes)
        self.task_data = {}
        if task is not None:
            index = model.modal_map[task]
            self.task_data = {
                keys.MODAL_TYPE: torch.tensor(index),
                keys.MODAL_ATTR: torch.eye(len(model.modal_map))[index],
            }

    def run(self, module: Any, values: Any) -> Any:
        return module({module.key_input: values, **self.task_data})[module.key_output]

    def extract_affine(self, module: Any, irreps_in: Any) -> Affine:
        return _extract_affine(partial(self.run, module), irreps_in, module.irreps_out)


def _extract_affine(function: Any, irreps_in: Any, irreps_out: Any) -> Affine:
    """Extract the matrices of an affine `function` and its bias, which depends on the task."""
    sources, targets = _get_columns(irreps_in), _get_columns(irreps_out)
    bias = function(torch.zeros(1, irreps_in.dim))[0]
    matrices = {}
    for irrep in sorted(sources.keys() & targets.keys()):
        response = (
            function(_make_one_hot_rows(sources[irrep][0], irreps_in.dim) * _TEST_AMPLITUDE) - bias
        )
        matrices[irrep] = response[:, targets[irrep][0]].numpy() / _TEST_AMPLITUDE
    return matrices, bias[targets[0, 1][0]].numpy() if bias.any() else None


class _WeightCollector:
    """A collector of a layer's matrices in one flat array."""

    def __init__(self) -> None:
        self.parts: list[np.ndarray] = []

    def _append(self, values: np.ndarray) -> int:
        offset = sum(len(part) for part in self.parts)
        self.parts.append(values.astype(np.float32).ravel())
        return offset

    def _add_matrix(
        self, values: np.ndarray, source: Block, target: Block, bias: np.ndarray | None = None
    ) -> Matrix:
        return Matrix(
            source=source,
            target=target,
            offset=self._append(pack_matrix(values)),
            per_species=values.ndim == 3,
            bias_offset=None if bias is None else self._append(bias),
        )

    def add_linear(
        self, affine: Affine, sources: dict[Irrep, Block], targets: dict[Irrep, Block]
    ) -> Linear:
        matrices, bias = affine
        forward, backward = [], []
        for irrep, values in matrices.items():
            source, target = sources[irrep], targets[irrep]
            forward.append(
                self._add_matrix(values, source, target, bias if irrep == (0, 1) else None)
            )
            backward.append(self._add_matrix(values.swapaxes(-1, -2), target, source))
        return Linear(forward=tuple(forward), backward=tuple(backward))


def _make_one_hot_rows(columns: np.ndarray, width: int) -> Any:
    return torch.nn.functional.one_hot(torch.from_numpy(columns), width).float()


class _Splines:
    """Cubic B-splines of the distance, which replace the radial networks."""

    def __init__(self, model: Any) -> None:
        embedding = model.edge_embedding
        interval_count = round(model.cutoff / SPLINE_SPACING)
        grid = np.linspace(0, model.cutoff, interval_count + 1)
        # XPLOR's second derivative is discontinuous at its onset, which needs a double knot.
        onset = getattr(embedding.cutoff_function, "r_on", -1.0)
        double_knots = [knot for knot in grid[1:-1] if np.isclose(knot, onset)]
        self._knots = np.sort([*grid, *double_knots, *[grid[0]] * 3, *[grid[-1]] * 3])
        self.rows = len(self._knots) - 4

        fractions = (np.arange(4) + 0.5) / 4
        samples = grid[:-1, None] + grid[1] * fractions
        self._distances = samples.ravel()
        self.first_rows = (np.searchsorted(self._knots, samples[:, 0]) - 4).astype(np.int32)
        values = BSpline.design_matrix(self._distances, self._knots, 3).data.reshape(-1, 4, 4)
        # (interval, row, power of the fraction of the interval)
        polynomials = np.linalg.solve(np.vander(fractions, increasing=True), values)
        self.row_polynomials = np.ascontiguousarray(polynomials.swapaxes(1, 2))

        distances = torch.from_numpy(self._distances)
        envelope = embedding.cutoff_function(distances)[:, None]
        self._basis = embedding.basis_function(distances) * envelope

    def fit(self, radial_network: Any) -> np.ndarray:
        """Fit coefficients of shape (rows, weights), in float64 to keep noise out of the slopes."""
        weights = deepcopy(radial_network).double()(self._basis).numpy()
        return make_lsq_spline(self._distances, weights, self._knots, method="norm-eq").c


def _fit_harmonic_coefficients(spherical: Any) -> np.ndarray:
    """Fit the harmonics as polynomials of the unit vector; the shape is (harmonics, monomials)."""
    unit_vectors = np.random.default_rng(0).normal(size=(200, 3))
    unit_vectors /= np.linalg.norm(unit_vectors, axis=1, keepdims=True)
    values = spherical(torch.from_numpy(unit_vectors)).numpy()
    powers = np.array(get_monomial_powers(max(spherical.lmax, 1)))
    monomials = np.prod(unit_vectors[:, None] ** powers, axis=2)
    coefficients = np.zeros((values.shape[1], len(powers)))
    for degree in range(spherical.lmax + 1):
        rows, columns = slice(degree**2, (degree + 1) ** 2), powers.sum(axis=1) == degree
        coefficients[rows, columns] = np.linalg.lstsq(monomials[:, columns], values[:, rows])[0].T
    return coefficients.round(12)


def _export_layer(
    parts: dict[str, Any], extractor: _LinearMapExtractor, splines: _Splines, is_first: bool
) -> tuple[Layer, Arrays]:
    product = parts["convolution"].convolution
    gate = parts["equivariant_gate"].gate
    before, after = parts["self_interaction_1"], parts["self_interaction_2"]
    inputs = _build_distinct_layout(product.irreps_in1)
    mixed = _build_layout(_get_columns(gate.irreps_in))
    # A message that the next linear map ignores need not be computed.
    messages = _build_layout(
        {
            irrep: columns
            for irrep, columns in _get_columns(product.irreps_out).items()
            if irrep in mixed
        }
    )
    paths, table = _export_paths(parts["convolution"], inputs, messages, splines)
    weights = _WeightCollector()
    layer = Layer(
        inputs=tuple(inputs.values()),
        before=weights.add_linear(
            extractor.extract_affine(before, product.irreps_in1), inputs, inputs
        ),
        convolution=Convolution(
            paths=paths,
            max_harmonic=product.irreps_in2.lmax,
            table_rows=splines.rows,
            source_gradient=not is_first,
        ),
        messages=tuple(messages.values()),
        after=weights.add_linear(
            extractor.extract_affine(after, product.irreps_out), messages, mixed
        ),
        skip=weights.add_linear(
            _extract_self_connection(parts["self_connection_intro"]), inputs, mixed
        ),
        mixed=tuple(mixed.values()),
        gatings=_export_gate(gate, mixed),
    )
    return layer, {"table": table, "weights": np.concatenate(weights.parts)}


def _extract_self_connection(module: Any) -> Affine:
    if not isinstance(module, SelfConnectionIntro):
        return _extract_affine(module.linear, module.irreps_in, module.irreps_out)
    product = module.fc_tensor_product
    matrices = {}
    for _, instruction, weights in product.weight_views(yield_instruction=True):
        irrep = product.irreps_out[instruction.i_out].ir
        scale = instruction.path_weight / irrep.dim**0.5
        matrices[irrep.l, irrep.p] = (weights * scale).transpose(0, 1).numpy()
    return matrices, None


def _export_paths(
    module: Any, inputs: dict[Irrep, Block], messages: dict[Irrep, Block], splines: _Splines
) -> tuple[tuple[TensorProductPath, ...], np.ndarray]:
    product = module.convolution
    radial = splines.fit(module.weight_nn) / module.denominator.item()
    sources = list(inputs.values())
    weight_offsets = np.cumsum(
        [0, *(sources[path.i_in1].channels for path in product.instructions)]
    )
    paths, tables, first_weight = [], [], 0
    for index, instruction in sorted(
        enumerate(product.instructions), key=lambda item: item[1].i_in1
    ):
        irrep = product.irreps_out[instruction.i_out].ir
        if (target := messages.get((irrep.l, irrep.p))) is None:
            continue
        source = sources[instruction.i_in1]
        harmonic = product.irreps_in2[instruction.i_in2].ir.l
        coupling = o3.wigner_3j(source.degree, harmonic, target.degree, dtype=torch.float64).numpy()
        # Moving the most common coefficient into the table makes many equal 1, which is free.
        common_coefficient = mode(np.abs(coupling[np.abs(coupling) > 1e-9]).round(9))
        paths.append(
            TensorProductPath(
                source=source,
                harmonic=harmonic,
                target=target,
                first_channel=product.irreps_out[: instruction.i_out].count(irrep),
                first_weight=first_weight,
                coupling=tuple(
                    (a, b, c, round(coupling[a, b, c] / common_coefficient, 7))
                    for a, b, c in np.argwhere(np.abs(coupling) > 1e-9).tolist()
                ),
            )
        )
        weights = radial[:, weight_offsets[index] : weight_offsets[index + 1]]
        tables.append(weights.ravel() * (instruction.path_weight * common_coefficient))
        first_weight += source.channels
    return tuple(paths), np.concatenate(tables).astype(np.float32)


def _export_gate(gate: Any, mixed: dict[Irrep, Block]) -> tuple[Gating, ...]:
    columns = _get_columns(gate.irreps_in)
    split_columns = [
        part.numpy().astype(int) for part in gate.sc(torch.arange(gate.irreps_in.dim) * 1.0)
    ]

    def locate_column(column: int) -> tuple[Block, int]:
        irrep = next(irrep for irrep, indices in columns.items() if column in indices[0])
        return mixed[irrep], int(np.flatnonzero(columns[irrep][0] == column)[0])

    functions = {act.f for act in (*gate.act_scalars.acts, *gate.act_gates.acts)}
    if not functions <= _ACTIVATIONS.keys():
        raise UnsupportedArchitectureError("it has activations other than SiLU and tanh")
    targets = _build_distinct_layout(gate.irreps_out).values()
    scalar_block_count = len(gate.irreps_scalars)
    sources = [split_columns[0][part.start] for part in gate.irreps_scalars.slices()]
    sources += [split_columns[2][part.start] for part in gate.irreps_gated.slices()]
    gatings, first_gate = [], 0
    for index, (target, column) in enumerate(zip(targets, sources, strict=True)):
        source, first_channel = locate_column(column)
        gates, gate_channel = None, 0
        if index < scalar_block_count:
            activation = gate.act_scalars.acts[index]
        else:
            activation = gate.act_gates.acts[0]  # all gates have one parity
            gates, gate_channel = locate_column(split_columns[1][first_gate])
            first_gate += target.channels
        gatings.append(
            Gating(
                source=source,
                first_channel=first_channel,
                target=target,
                activation=_ACTIVATIONS[activation.f],
                scale=activation.cst,
                gates=gates,
                first_gate=gate_channel,
            )
        )
    return tuple(gatings)


def _export_readout(
    modules: dict[str, Any], extractor: _LinearMapExtractor, channels: int
) -> Arrays:
    """Export the readout: atomic energy = scale[species] * (features @ readout) + shift[species].

    The arrays are float64.
    """

    def apply_readout(features: Any) -> Any:
        hidden = extractor.run(modules["reduce_input_to_hidden"], features)
        return extractor.run(modules["reduce_hidden_to_energy"], hidden)

    def rescale(energy: float) -> np.ndarray:
        species = torch.arange(len(extractor.one_hot))
        data = {
            keys.SCALED_ATOMIC_ENERGY: torch.full((len(species), 1), energy, dtype=torch.float64),
            keys.ATOM_TYPE: species,
            **extractor.task_data,
        }
        return modules["rescale_atomic_energy"](data)[keys.ATOMIC_ENERGY].numpy().ravel()

    matrices, bias = _extract_affine(apply_readout, o3.Irreps(f"{channels}x0e"), o3.Irreps("0e"))
    return {
        "readout": matrices[0, 1].ravel().astype(float),
        "scale": rescale(1.0) - rescale(0.0),
        "shift": rescale(0.0 if bias is None else bias.item()),
    }
