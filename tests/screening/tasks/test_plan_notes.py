"""Test the notes on the input files that planning prints."""

from aedflow.screening.planning.plan import PlannedMaterial
from aedflow.screening.tasks.plan import format_notes
from aedflow.structures.bulk.standard_cell import MILLER_NOTE_PREFIX


def test_notes_on_miller_indices_share_one_line():
    materials = [
        PlannedMaterial(name=f"m{index}", notes=[f"{MILLER_NOTE_PREFIX} ({index} Å)."])
        for index in range(50)
    ]
    materials[7].notes.append("It is a slab.")
    other_line, miller_line = format_notes(materials)
    assert other_line == "m7: It is a slab."
    assert miller_line.startswith("The Miller indices of m0, m1, m2 and 47 more are")
