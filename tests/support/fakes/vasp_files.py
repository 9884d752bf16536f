"""Write the parts of VASP's output files that pymatgen, emmet and custodian read."""

from itertools import groupby
from pathlib import Path

import numpy as np
from ase.io import write

INCAR_DEFAULTS = {
    "GGA": "--",
    "ISPIN": "1",
    "NSW": "0",
    "NELM": "60",
    "IBRION": "-1",
    "LORBIT": "0",
}
SMEARING_ENERGY = 0.02  # eV: the free energy lies this far below the energy to report


def write_outputs(initial_atoms, steps, electronic_steps, incar, kpoints, titles, tasks, moments):
    final, energy, _ = steps[-1]
    write_progress(steps, final)
    Path("vasprun.xml").write_text(
        _format_vasprun(initial_atoms, steps, electronic_steps, incar, kpoints, titles)
    )
    Path("OUTCAR").write_text(format_outcar(initial_atoms, energy, incar, titles, tasks, moments))
    for name in ("WAVECAR", "CHGCAR", "CHG"):  # VASP leaves them even when told not to write them
        Path(name).touch()


def write_progress(steps, next_atoms):
    """Write the files that VASP updates after each ionic step."""
    Path("OSZICAR").write_text(
        "".join(
            f"DAV:   1    {energy:.8E}   -0.1E-05   -0.1E-05   100   0.1E-02\n"
            f"{n:4d} F= {energy - SMEARING_ENERGY:.8E} E0= {energy:.8E}  d E =0.000000E+00\n"
            for n, (_, energy, _) in enumerate(steps, 1)
        )
    )
    write("CONTCAR", next_atoms, format="vasp", direct=True)


def format_outcar(initial_atoms, energy, incar, titles, tasks, moments=()):
    return (
        f" vasp.6.4.3 (fake)\n running on {tasks:4d} total cores\n"
        + "".join(f" POTCAR:    {title}\n" for title in titles)
        + "   k-points           NKPTS =      1   number of bands    NBANDS=      2\n"
        "   number of dos      NEDOS =    301"
        f"   number of ions     NIONS = {len(initial_atoms):6d}\n"
        "   total plane-waves  NPLWV =   1000\n"
        f"   ISPIN  = {incar.get('ISPIN', 1):>6}\n   IBRION = {incar.get('IBRION', -1):>6}\n"
        f"   NELECT = {2 * len(initial_atoms):12.4f}    total number of electrons\n"
        " k-point  1 :   0.0000 0.0000 0.0000  plane waves:     100\n\n"
        " maximum and minimum number of plane-waves per node :   100  100\n"
        f" number of electron {2 * len(initial_atoms):15.7f} magnetization       0.0000000\n"
        " E-fermi :   0.0000     XC(G=0):  -1.0000     alpha+bet : -1.0000\n"
        "    total drift:      0.000000      0.000000      0.000000\n"
        f"  free  energy   TOTEN  = {energy - SMEARING_ENERGY:18.8f} eV\n"
        f"  energy  without entropy= {energy:18.8f}  energy(sigma->0) = {energy:18.8f}\n"
        f"{_format_magnetization(moments) if moments else ''}"
        " General timing and accounting informations for this job:\n"
        "                  Total CPU time used (sec):        1.000\n"
        "                         Elapsed time (sec):        1.000\n"
        "                   Maximum memory used (kb):      204800.\n"
    )


def _format_magnetization(moments):
    def format_row(label, moment):
        return f"{label}{0:13.3f}{0:8.3f}{moment:8.3f}{moment:8.3f}\n"

    separator = "-" * 42 + "\n"
    return (
        f" magnetization (x)\n \n# of ion       s       p       d       tot\n{separator}"
        + "".join(format_row(f"{ion:5d}", moment) for ion, moment in enumerate(moments, 1))
        + (separator + format_row("tot  ", sum(moments)) if moments[1:] else "")
        + " \n"
    )


def _format_vasprun(initial_atoms, steps, electronic_steps, incar, kpoints, titles):
    style = "Gamma" if kpoints[0].startswith("G") else "Monkhorst-Pack"
    parameters = (
        INCAR_DEFAULTS | incar | {"NELECT": f"{2.0 * len(initial_atoms)}", "ENMAX": incar["ENCUT"]}
    )
    calculations = [_format_calculation(*step, electronic_steps) for step in steps]
    calculations[-1] += _format_bands(int(parameters["ISPIN"]))
    return "\n".join(
        [
            '<?xml version="1.0" encoding="ISO-8859-1"?>\n<modeling>',
            '<generator><i name="program" type="string">vasp</i>',
            '<i name="version" type="string">6.4.3</i></generator>',
            f"<incar>\n{_format_tags(incar)}</incar>",
            f'<kpoints><generation param="{style}">',
            f'<v type="int" name="divisions">{" ".join(kpoints[1:])}</v>',
            '<v name="usershift">0 0 0</v></generation>',
            _format_array("kpointlist", [[0, 0, 0]])
            + _format_array("weights", [[1]])
            + "</kpoints>",
            f"<parameters>\n{_format_tags(parameters)}</parameters>",
            _format_atom_info(initial_atoms, titles),
            _format_structure(initial_atoms, "initialpos"),
            *(f"<calculation>\n{text}</calculation>" for text in calculations),
            _format_structure(steps[-1][0], "finalpos"),
            "</modeling>\n",
        ]
    )


def _format_tags(tags):
    lines = []
    for name, value in tags.items():
        if value in ("True", "False"):
            lines.append(f'<i type="logical" name="{name}">{value[0]}</i>')
        elif value.lstrip("-").isdigit():
            lines.append(f'<i type="int" name="{name}">{value}</i>')
        elif value[0].isalpha() or value == "--":
            lines.append(f'<i type="string" name="{name}">{value}</i>')
        elif " " not in value and "*" not in value:
            lines.append(f'<i name="{name}">{value}</i>')
    return "\n".join(lines)


def _format_array(name, rows):
    vectors = "".join(f"<v>{' '.join(f'{x:.8f}' for x in row)}</v>\n" for row in rows)
    return f'<varray name="{name}">\n{vectors}</varray>\n'


def _format_structure(atoms, name=None):
    opening = f'<structure name="{name}">' if name else "<structure>"
    return (
        f"{opening}<crystal>{_format_array('basis', atoms.cell[:])}</crystal>"
        f"{_format_array('positions', atoms.get_scaled_positions())}</structure>\n"
    )


def _format_atom_info(atoms, titles):
    ions, kinds = "", ""
    for n, (symbol, group) in enumerate(groupby(atoms.symbols), 1):
        count = len(list(group))
        ions += f"<rc><c>{symbol}</c><c>{n}</c></rc>\n" * count
        kinds += f"<rc><c>{count}</c><c>{symbol}</c><c>1.0</c><c>2.0</c><c>{titles[n - 1]}</c></rc>"
    return (
        f'<atominfo><array name="atoms"><set>\n{ions}</set></array>'
        f'<array name="atomtypes"><set>{kinds}</set></array></atominfo>'
    )


def _format_calculation(atoms, energy, forces, electronic_steps):
    energies = (
        f'<energy><i name="e_fr_energy">{energy - SMEARING_ENERGY:.8f}</i>'
        f'<i name="e_wo_entrp">{energy + SMEARING_ENERGY:.8f}</i>'
        f'<i name="e_0_energy">{energy:.8f}</i></energy>'
    )
    return (
        f"<scstep>{energies}</scstep>\n" * electronic_steps
        + _format_structure(atoms)
        + _format_array("forces", forces)
        + _format_array("stress", np.zeros((3, 3)))
        + energies
    )


def _format_bands(spins):
    def repeat_per_spin(content):
        return "".join(f'<set comment="spin {n + 1}">{content}</set>' for n in range(spins))

    levels = repeat_per_spin('<set comment="kpoint 1"><r>-1.0 1.0</r><r>1.0 0.0</r></set>')
    density = repeat_per_spin("<r>-1.0 1.0 1.0</r><r>0.0 0.0 1.0</r><r>1.0 1.0 2.0</r>")
    return (
        f"<eigenvalues><array><set>{levels}</set></array></eigenvalues>\n"
        f'<dos><i name="efermi">0.0</i><total><array><set>{density}</set></array></total></dos>\n'
    )
