"""A fake VASP that reads VASP's inputs and writes its outputs, with EMT energies.

    settings = install_fake_vasp(directory, faults=[{"kind": "smearing", "with": ["H", "Cu"]}])
    VaspSettings(**settings); ...; read_vasp_calls(directory)

An energy is EMT's minus 5 eV per atom, so an adsorption energy is EMT's as long as slab and adslab
have the same SIGMA. Metals that EMT lacks count as Cu. Under srun or mpirun only rank 0 works.
With spin, an atom that starts with a moment ends with 0.6 μB of that sign; no energy changes.

A fault applies to the runs that have all the elements in `with`, and none of those in `without`.
With `once`, it applies only to the first of them.

| kind        | What happens                                                                     |
|-------------|----------------------------------------------------------------------------------|
| edddav      | dies until custodian sets ALGO = All                                             |
| slow_scf    | uses up NELM until ALGO = All                                                    |
| smearing    | dies until custodian sets ISMEAR = 0 and SIGMA = 0.05, which changes the energy  |
| mesh        | dies until custodian centers the k-points on Γ                                   |
| soft_ions   | uses up NSW below ENCUT = 550                                                    |
| sloshing    | uses up NELM until AMIX is below 0.1, which custodian never tries                |
| bravais     | dies with an inconsistent Bravais lattice until ISYM = -1                        |
| ibzkpt      | dies for lack of point group operations until ISYM = -1                          |
| serial      | is built for another MPI, so every rank works alone, and never ends              |
| slow_ions   | in a relaxation, writes a CONTCAR part of the way to the end, and then hangs     |
| zbrent      | dies after two ionic steps until custodian tightens EDIFF                        |
| never_scf   | always uses up NELM                                                              |
| crash       | dies with a message that custodian doesn't know                                  |
| truncated   | leaves half a vasprun.xml, with exit code 0                                      |
| pbe         | runs PBE, whatever the INCAR says                                                |
| moved       | moves an atom by 0.2 Å                                                           |
| flipped     | reverses the moment of the lowest magnetic atom                                  |
| offset      | adds `energy` eV                                                                 |
| hang        | never ends                                                                       |
| stall       | logs `steps` SCF steps and hangs, if AMIX is below `below` (by default, any)     |
"""

import json
import os
import re
import shlex
import sys
import time
from pathlib import Path

import numpy as np
from ase.calculators.emt import EMT, parameters
from ase.data import chemical_symbols
from ase.filters import UnitCellFilter
from ase.io import read
from ase.optimize import BFGS

LAUNCHER_SCRIPT = """
import os, sys
from aedflow.engine.fork_server import submit_to_fork_server
if "SLURM_JOB_ID" not in os.environ:  # on this machine, it saves the imports
    submit_to_fork_server("support.fakes.vasp", [])
from support.fakes.vasp import main
sys.exit(main())
"""
LIGHT_ELEMENTS = {"H", "C", "N", "O"}
POTENTIALS = (*chemical_symbols[1:84], "K_pv", "Y_sv", "Ga_d")


def install_fake_vasp(directory, faults=(), potentials=POTENTIALS):
    """Write the program and a POTCAR library to `directory`, and return the `vasp` settings.

    A repeated call replaces the faults and keeps the call log.
    """
    directory = Path(directory).resolve()
    directory.mkdir(parents=True, exist_ok=True)
    (directory / "faults.json").write_text(json.dumps(list(faults)))
    program = directory / "vasp_std"
    tests_directory = shlex.quote(str(Path(__file__).resolve().parents[2]))
    command = shlex.join([sys.executable, "-c", LAUNCHER_SCRIPT, str(directory)])
    program.write_text(f"#!/bin/sh\nPYTHONPATH={tests_directory} exec {command}\n")
    program.chmod(0o755)
    library = write_potcar_library(directory / "potcars", potentials)
    return {"command": shlex.quote(str(program)), "potcar_library": str(library)}


def read_vasp_calls(directory):
    """Return one record per run: its formula, MPI ranks, inputs, directory and process ID."""
    log = Path(directory, "calls.jsonl")
    return [json.loads(line) for line in log.read_text().splitlines()] if log.exists() else []


def write_potcar_library(directory, potentials=POTENTIALS):
    """Write files with a POTCAR's header and no data, in the layout of VASP's distribution."""
    for name in potentials:
        title = f"PAW_PBE {name} 01Jan2000"
        Path(directory, name).mkdir(parents=True, exist_ok=True)
        Path(directory, name, "POTCAR").write_text(
            f"  {title}\n 2.0\n parameters from PSCTR are:\n"
            f"   VRHFIN ={name.split('_')[0]}: s2\n   LEXCH  = PE\n   TITEL  = {title}\n"
            "   POMASS = 1.000; ZVAL = 2.000\n   ENMAX = 250.000; ENMIN = 200.000 eV\n"
            " END of PSCTR-controll parameters\n local part\n 1.0 2.0 3.0\n End of Dataset\n"
        )
    return Path(directory)


def main():
    from support.fakes.vasp_files import write_outputs, write_progress

    directory = sys.argv[1]
    atoms = read("POSCAR", format="vasp")
    faults = _read_active_faults(Path(directory), set(atoms.symbols))
    tasks = _read_launcher_variable("OMPI_COMM_WORLD_SIZE", "SLURM_STEP_NUM_TASKS", default=1)
    if "serial" in faults:
        tasks = 1
    elif _read_launcher_variable("OMPI_COMM_WORLD_RANK", "SLURM_PROCID", default=0):
        return 0
    incar = dict(re.findall(r"(\w+) *= *(.*\S)", Path("INCAR").read_text()))
    kpoints = ["Gamma", "1", "1", "1"]
    if Path("KPOINTS").exists():
        kpoints = " ".join(Path("KPOINTS").read_text().splitlines()[2:4]).split()
    titles = re.findall(r"TITEL *= *(.*\S)", Path("POTCAR").read_text())
    record = {"formula": atoms.get_chemical_formula(), "tasks": tasks, "incar": incar}
    record |= {"kpoints": kpoints, "directory": str(Path.cwd()), "pid": os.getpid()}
    record["volume"] = atoms.get_volume()
    record["initial_energy"] = _attach_emt(atoms).get_potential_energy()
    with Path(directory, "calls.jsonl").open("a") as log:
        log.write(json.dumps(record) + "\n")

    Path("vaspout.h5").write_text(Path("POTCAR").read_text())  # as VASP 6 with HDF5 embeds it
    print(f" running on {tasks:4d} total cores", flush=True)
    if message := _get_fatal_error(atoms, incar, kpoints, titles, faults):
        print(message)
        return 1
    steps, electronic_steps = _run_emt(atoms, incar, faults)
    is_interrupted = "slow_ions" in faults or ("zbrent" in faults and float(incar["EDIFF"]) > 1e-6)
    if is_interrupted and incar.get("ISIF") == "2":
        write_progress(steps[:2], steps[2][0])  # CONTCAR has the geometry of the next step
        if "zbrent" in faults:
            print(" ZBRENT: fatal error in bracketing")
            return 1
    elif "slow_ions" in faults:
        atoms.set_cell((atoms.cell[:] + steps[-1][0].cell[:]) / 2, scale_atoms=True)
        atoms.write("CONTCAR", format="vasp", direct=True)
    if "stall" in faults and float(incar.get("AMIX", 0.4)) < faults["stall"].get("below", np.inf):
        Path("OSZICAR").write_text(faults["stall"]["steps"] * "DAV:   1   -0.1E+02   -0.1E+01\n")
        time.sleep(120)
    if faults.keys() & {"hang", "serial", "slow_ions"}:
        time.sleep(120)
    if "pbe" in faults:
        incar["GGA"] = "PE"
    write_outputs(
        atoms,
        steps,
        electronic_steps,
        incar,
        kpoints,
        titles,
        tasks,
        _compute_moments(atoms, incar, faults),
    )
    if "truncated" in faults:
        os.truncate("vasprun.xml", Path("vasprun.xml").stat().st_size // 2)
    return 0


def _compute_moments(atoms, incar, faults):
    """Return the final moments or, like VASP, none unless LORBIT requests them."""
    if incar.get("ISPIN") != "2" or int(incar.get("LORBIT", 0)) < 10:
        return []
    repeats = [f"1*{token}".split("*")[-2:] for token in incar["MAGMOM"].split()]
    moments = 0.6 * np.sign([float(value) for count, value in repeats for _ in range(int(count))])
    if "flipped" in faults:
        moments[np.where(moments, atoms.positions[:, 2], np.inf).argmin()] *= -1
    return moments.tolist()


def _read_launcher_variable(*names, default):
    return next((int(os.environ[name]) for name in names if name in os.environ), default)


def _read_active_faults(directory, elements):
    faults = json.loads((directory / "faults.json").read_text())
    active_faults = {
        fault["kind"]: fault
        for fault in faults
        if elements >= set(fault.get("with", ())) and elements.isdisjoint(fault.get("without", ()))
    }
    if one_time_faults := [fault for fault in active_faults.values() if fault.get("once")]:
        (directory / "faults.json").write_text(
            json.dumps([fault for fault in faults if fault not in one_time_faults])
        )
    return active_faults


def _get_fatal_error(atoms, incar, kpoints, titles, faults):
    species = Path("POSCAR").read_text().splitlines()[5].split()
    if [title.split()[1].split("_")[0] for title in titles] != species:
        return "ERROR: the potentials on POTCAR are not those of the species on POSCAR"
    if np.linalg.det(atoms.cell) < 0:
        return "ERROR: the triple product of the basis vectors is negative"
    if "crash" in faults:
        return "forrtl: severe (174): SIGSEGV, segmentation fault occurred"
    if "edddav" in faults and incar.get("ALGO") != "All":
        return "Error EDDDAV: Call to ZHEGV failed. Returncode = 7 1 8"
    if "smearing" in faults and incar.get("ISMEAR") != "0":
        return "WARNING: BZINTS: Fermi energy not converged"
    if "bravais" in faults and incar.get("ISYM") != "-1":
        return "Inconsistent Bravais lattice types found for crystalline and reciprocal lattice"
    if "ibzkpt" in faults and incar.get("ISYM") != "-1":
        return "internal error in subroutine IBZKPT: not all point group operations are valid"
    if "mesh" in faults and kpoints[0] != "Gamma":
        return "VERY BAD NEWS! internal error in subroutine IBZKPT: Could not get correct shifts"
    return None


def _attach_emt(atoms):
    model = atoms.copy()
    model.symbols = [symbol if symbol in parameters else "Cu" for symbol in atoms.symbols]
    model.calc = EMT()
    return model


def _run_emt(atoms, incar, faults):
    """Return the ionic steps as (atoms, energy, forces), and the SCF step count of each."""
    model = _attach_emt(atoms)
    ionic_limit = int(incar.get("NSW", 0))
    trajectory = []
    if ionic_limit:
        if int(incar.get("ISIF", 2)) > 2:
            BFGS(UnitCellFilter(model), logfile=None).run(fmax=1e-3, steps=200)
        else:  # ASE has read the selective dynamics as constraints
            optimizer = BFGS(model, logfile=None)
            optimizer.attach(lambda: trajectory.append(_make_step(model, atoms, incar, faults)))
            optimizer.run(fmax=-float(incar["EDIFFG"]), steps=ionic_limit - 1)
    if "moved" in faults:
        model.positions[0, 0] += 0.2

    are_ions_unconverged = "soft_ions" in faults and float(incar["ENCUT"]) < 550
    is_scf_unconverged = "never_scf" in faults or (
        "slow_scf" in faults and incar.get("ALGO") != "All"
    )
    is_scf_unconverged |= "sloshing" in faults and float(incar.get("AMIX", 0.4)) >= 0.1
    last_steps = [_make_step(model, atoms, incar, faults)] * (
        max(ionic_limit, 1) if are_ions_unconverged else 1
    )
    return trajectory[:-1] + last_steps, int(incar.get("NELM", 60)) if is_scf_unconverged else 3


def _make_step(model, atoms, incar, faults):
    """Return (atoms, energy, forces). Like VASP's, the forces include those on fixed atoms."""
    metal_count = sum(symbol not in LIGHT_ELEMENTS for symbol in atoms.symbols)
    energy = model.get_potential_energy() - 5 * len(atoms)
    energy += 0.5 * metal_count * (float(incar.get("SIGMA", 0.2)) - 0.2)
    energy += faults.get("offset", {}).get("energy", 0)
    current = model.copy()
    current.symbols = atoms.symbols
    return current, energy, model.get_forces(apply_constraint=False)
