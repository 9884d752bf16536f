"""Fixtures that tests of several packages use."""

import pytest

from support.models import get_relaxer
from support.vectorized_emt import VectorizedEMT


@pytest.fixture(scope="session", autouse=True)
def use_vectorized_emt():
    """Speed up the model `emt`. Test modules have already imported ASE's class, as a reference."""
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr("ase.calculators.emt.EMT", VectorizedEMT)
        yield


@pytest.fixture(scope="session")
def emt():
    return get_relaxer("emt")


@pytest.fixture(scope="session")
def sevennet():
    return get_relaxer("7net-0")


@pytest.fixture
def enter_tmp_path(tmp_path, monkeypatch):
    """Make `tmp_path` the working directory, in which tasks look for a study."""
    monkeypatch.chdir(tmp_path)
