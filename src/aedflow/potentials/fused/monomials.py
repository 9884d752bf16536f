"""Represent polynomials of a unit vector, such as the spherical harmonics, by coefficients."""

from itertools import product

import numpy as np


def get_monomial_powers(max_degree: int) -> list[tuple[int, ...]]:
    """List the powers of x, y and z by ascending degree: 1, z, y, x, z², ..."""
    powers = product(range(max_degree + 1), repeat=3)
    return sorted((power for power in powers if sum(power) <= max_degree), key=sum)


def find_lower_monomials(max_degree: int) -> np.ndarray:
    """Find the (monomials, 3) indices of each monomial divided by x, y or z, or else -1."""
    powers = get_monomial_powers(max_degree)
    indices = np.full((len(powers), 3), -1, dtype=np.int32)
    for (index, power), axis in product(enumerate(powers), range(3)):
        if power[axis]:
            indices[index, axis] = powers.index(tuple(power - np.eye(3, dtype=int)[axis]))
    return indices


def differentiate_polynomials(coefficients: np.ndarray, max_degree: int) -> np.ndarray:
    """Differentiate (polynomials, monomials) by x, y and z, which becomes the first axis."""
    powers, lower = get_monomial_powers(max_degree), find_lower_monomials(max_degree)
    derivatives = np.zeros((3, len(powers), len(powers)))
    for index, axis in np.argwhere(lower >= 0):
        derivatives[axis, index, lower[index, axis]] = powers[index][axis]
    return coefficients @ derivatives
