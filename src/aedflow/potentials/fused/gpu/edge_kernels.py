# mypy: ignore-errors
"""Define the Triton kernels that find each atom's edges, and turn edge gradients into forces.

Each program handles one atom, whose edges start at `atom * max_neighbors`.
"""

import triton
import triton.language as tl

from aedflow.potentials.fused.cells import CELL_ROWS

# The columns of an atom's row in `outputs`.
ENERGY_COLUMN = tl.constexpr(0)
NEIGHBOR_COUNT_COLUMN = tl.constexpr(1)
FORCE_COLUMN = tl.constexpr(2)
VIRIAL_COLUMN = tl.constexpr(5)
OUTPUT_WIDTH = tl.constexpr(14)

_CELL_WIDTH = tl.constexpr(3 * CELL_ROWS)
_ATOM_BLOCK = tl.constexpr(64)
_EDGE_BLOCK = tl.constexpr(32)


@triton.jit
def _load_vector(pointer):
    return tl.load(pointer), tl.load(pointer + 1), tl.load(pointer + 2)


@triton.jit
def _wrap_along_axis(cell, axis: tl.constexpr, x, y, z):
    """Shift vectors by a lattice vector so that their fractional coordinate is at most 1/2."""
    ax, ay, az = _load_vector(cell + 3 * axis)
    bx, by, bz = _load_vector(cell + 9 + 3 * axis)
    shift = tl.floor(x * bx + y * by + z * bz + 0.5)
    return x - shift * ax, y - shift * ay, z - shift * az


@triton.jit(do_not_specialize=["max_neighbors"])
def find_neighbors(
    positions,
    structure_index,
    first_atom,
    cells,
    last_edge,
    sender,
    vectors,
    outputs,
    max_neighbors,
    cutoff: tl.constexpr,
):
    """Test the atom against all periodic images of its structure's atoms, and clear its force.

    At most `max_neighbors` edges are stored. `outputs` receives their full count.
    """
    atom = tl.program_id(0)
    structure = tl.load(structure_index + atom)
    cell = cells + structure * _CELL_WIDTH
    ax, ay, az = _load_vector(cell)
    bx, by, bz = _load_vector(cell + 3)
    cx, cy, cz = _load_vector(cell + 6)
    max_a = (tl.load(cell + 18) * cutoff + 0.5).to(tl.int32)
    max_b = (tl.load(cell + 19) * cutoff + 0.5).to(tl.int32)
    max_c = (tl.load(cell + 20) * cutoff + 0.5).to(tl.int32)
    width_b, width_c = 2 * max_b + 1, 2 * max_c + 1
    atom_x, atom_y, atom_z = _load_vector(positions + 3 * atom)
    start, stop = tl.load(first_atom + structure), tl.load(first_atom + structure + 1)
    count = atom * 0
    while start < stop:
        other = start + tl.arange(0, _ATOM_BLOCK)
        x, y, z = _load_vector(positions + 3 * tl.minimum(other, stop - 1))
        x, y, z = _wrap_along_axis(cell, 0, x - atom_x, y - atom_y, z - atom_z)
        x, y, z = _wrap_along_axis(cell, 1, x, y, z)
        x, y, z = _wrap_along_axis(cell, 2, x, y, z)
        image = atom * 0
        while image < (2 * max_a + 1) * width_b * width_c:
            a = image // (width_b * width_c) - max_a
            b = image // width_c % width_b - max_b
            c = image % width_c - max_c
            dx = x + a * ax + b * bx + c * cx
            dy = y + a * ay + b * by + c * cy
            dz = z + a * az + b * bz + c * cz
            is_distinct = tl.abs(other - atom) + (a * a + b * b + c * c) > 0
            is_near = dx * dx + dy * dy + dz * dz < cutoff * cutoff
            is_edge = is_near & is_distinct & (other < stop)
            slot = count + tl.cumsum(is_edge.to(tl.int32), 0) - 1
            edge = atom * max_neighbors + slot
            is_stored = is_edge & (slot < max_neighbors)
            tl.store(sender + edge, other, mask=is_stored)
            tl.store(vectors + 3 * edge, dx.to(tl.float32), mask=is_stored)
            tl.store(vectors + 3 * edge + 1, dy.to(tl.float32), mask=is_stored)
            tl.store(vectors + 3 * edge + 2, dz.to(tl.float32), mask=is_stored)
            count += tl.sum(is_edge.to(tl.int32))
            image += 1
        start += _ATOM_BLOCK
    tl.store(last_edge + atom, atom * max_neighbors + tl.minimum(count, max_neighbors))
    column = tl.arange(0, 16)
    values = tl.where(column == NEIGHBOR_COUNT_COLUMN, count, 0).to(tl.float64)
    tl.store(outputs + atom * OUTPUT_WIDTH + column, values, mask=column < OUTPUT_WIDTH)


@triton.jit
def _compute_monomials(x, y, z, powers, monomial_width: tl.constexpr, degree: tl.constexpr):
    """Compute the (edges, monomials) products of powers of x, y and z."""
    power_x, power_y, power_z = _load_vector(powers + 3 * tl.arange(0, monomial_width)[None, :])
    monomials = tl.full((_EDGE_BLOCK, monomial_width), 1.0, tl.float32)
    for power in tl.static_range(degree):
        monomials *= tl.where(power_x > power, x[:, None], 1.0)
        monomials *= tl.where(power_y > power, y[:, None], 1.0)
        monomials *= tl.where(power_z > power, z[:, None], 1.0)
    return monomials


@triton.jit
def _evaluate_polynomials(
    monomials, polynomials, index: tl.constexpr, monomial_width: tl.constexpr, width: tl.constexpr
):
    """Multiply `monomials` by the matrix `polynomials[index]`."""
    rows = index * monomial_width + tl.arange(0, monomial_width)
    coefficients = tl.load(polynomials + rows[:, None] * width + tl.arange(0, width)[None, :])
    return tl.dot(monomials, coefficients, input_precision="ieee")


@triton.jit(do_not_specialize=["max_neighbors"])
def prepare_edges(
    last_edge,
    vectors,
    edge_gradient,
    max_neighbors,
    powers,
    polynomials,
    first_rows,
    row_polynomials,
    first_row,
    row_factors,
    harmonics,
    interval_count: tl.constexpr,
    intervals_per_angstrom: tl.constexpr,
    degree: tl.constexpr,
    monomial_width: tl.constexpr,
    harmonic_count: tl.constexpr,
    harmonic_width: tl.constexpr,
):
    """Fill in the spline rows, spline factors and harmonics of edges, and clear their gradient."""
    atom = tl.program_id(0)
    start, stop = atom * max_neighbors, tl.load(last_edge + atom)
    while start < stop:
        edge = start + tl.arange(0, _EDGE_BLOCK)
        is_edge = edge < stop
        x, y, z = _load_vector(vectors + 3 * tl.minimum(edge, stop - 1))
        distance = tl.sqrt_rn(x * x + y * y + z * z)
        scaled = distance * intervals_per_angstrom
        interval = tl.minimum(scaled.to(tl.int32), interval_count - 1)
        tl.store(first_row + edge, tl.load(first_rows + interval), mask=is_edge)
        t = (scaled - interval)[:, None]
        row = tl.arange(0, 4)[None, :]
        coefficients = row_polynomials + 16 * interval[:, None] + 4 * row
        p1, p2, p3 = _load_vector(coefficients + 1)
        values = tl.load(coefficients) + t * (p1 + t * (p2 + t * p3))
        slopes = (p1 + t * (2 * p2 + t * 3 * p3)) * intervals_per_angstrom
        tl.store(row_factors + 8 * edge[:, None] + row, values, mask=is_edge[:, None])
        tl.store(row_factors + 8 * edge[:, None] + 4 + row, slopes, mask=is_edge[:, None])

        monomials = _compute_monomials(
            x / distance, y / distance, z / distance, powers, monomial_width, degree
        )
        result = _evaluate_polynomials(monomials, polynomials, 0, monomial_width, harmonic_width)
        column = tl.arange(0, harmonic_width)[None, :]
        offsets = edge[:, None] * harmonic_count + column
        mask = is_edge[:, None] & (column < harmonic_count)
        tl.store(harmonics + offsets, result, mask=mask)
        tl.store(edge_gradient + offsets, tl.zeros_like(result), mask=mask)
        start += _EDGE_BLOCK


@triton.jit
def _add_force_component(outputs, atom, senders, is_edge, axis: tl.constexpr, gradient, x, y, z):
    """Add the gradient by one component of the edge vectors to the forces and the virial."""
    values = tl.where(is_edge, gradient, 0.0).to(tl.float64)
    row = outputs + atom * OUTPUT_WIDTH
    tl.atomic_add(row + FORCE_COLUMN + axis, tl.sum(values), sem="relaxed")
    sender_forces = outputs + senders * OUTPUT_WIDTH + FORCE_COLUMN + axis
    tl.atomic_add(sender_forces, -values, mask=is_edge, sem="relaxed")
    virial = row + VIRIAL_COLUMN + 3 * axis
    tl.atomic_add(virial, tl.sum(values * x), sem="relaxed")
    tl.atomic_add(virial + 1, tl.sum(values * y), sem="relaxed")
    tl.atomic_add(virial + 2, tl.sum(values * z), sem="relaxed")


@triton.jit(do_not_specialize=["max_neighbors"])
def accumulate_forces(
    last_edge,
    vectors,
    edge_gradient,
    max_neighbors,
    powers,
    polynomials,
    sender,
    outputs,
    degree: tl.constexpr,
    monomial_width: tl.constexpr,
    harmonic_count: tl.constexpr,
    harmonic_width: tl.constexpr,
):
    """Convert the gradients by distance (column 0) and by harmonic to forces and a virial."""
    atom = tl.program_id(0)
    start, stop = atom * max_neighbors, tl.load(last_edge + atom)
    while start < stop:
        is_edge = start + tl.arange(0, _EDGE_BLOCK) < stop
        edge = tl.minimum(start + tl.arange(0, _EDGE_BLOCK), stop - 1)
        x, y, z = _load_vector(vectors + 3 * edge)
        distance = tl.sqrt_rn(x * x + y * y + z * z)
        ux, uy, uz = x / distance, y / distance, z / distance
        monomials = _compute_monomials(ux, uy, uz, powers, monomial_width, degree)
        column = tl.arange(0, harmonic_width)[None, :]
        pointers = edge_gradient + edge[:, None] * harmonic_count + column
        gradient = tl.load(pointers, mask=column < harmonic_count, other=0.0)
        dx = _evaluate_polynomials(monomials, polynomials, 1, monomial_width, harmonic_width)
        dy = _evaluate_polynomials(monomials, polynomials, 2, monomial_width, harmonic_width)
        dz = _evaluate_polynomials(monomials, polynomials, 3, monomial_width, harmonic_width)
        gx = tl.sum(gradient * dx, 1) / distance
        gy = tl.sum(gradient * dy, 1) / distance
        gz = tl.sum(gradient * dz, 1) / distance
        # The harmonics depend only on the displacement perpendicular to the edge.
        radial = tl.load(edge_gradient + edge * harmonic_count) - (gx * ux + gy * uy + gz * uz)
        senders = tl.load(sender + edge)
        _add_force_component(outputs, atom, senders, is_edge, 0, gx + radial * ux, x, y, z)
        _add_force_component(outputs, atom, senders, is_edge, 1, gy + radial * uy, x, y, z)
        _add_force_component(outputs, atom, senders, is_edge, 2, gz + radial * uz, x, y, z)
        start += _EDGE_BLOCK
