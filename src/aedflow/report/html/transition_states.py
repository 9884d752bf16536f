"""Serialize the computed transition states, and their structures, for the HTML report."""

from typing import Any

from aedflow.analysis.names import format_facet_label
from aedflow.analysis.pipeline import Analysis
from aedflow.report.formatting import format_chemistry
from aedflow.report.html.base import to_records
from aedflow.report.html.configurations import serialize_centered_structure
from aedflow.report.text.dft import get_validation_method
from aedflow.simulation.transition_state.results import VERIFIED


def serialize_transition_states(analysis: Analysis) -> list[dict[str, Any]]:
    """Return the input of transition_states.js, with one record per searched facet and step."""
    if (table := analysis.tables.get("transition_states")) is None:
        return []
    load_structure = analysis.screening.transition_state_loader
    source_labels = {
        "model": "computed, model",
        "corrected": "computed, corrected",
        "dft": f"computed, {get_validation_method(analysis)} single point",
    }
    records = []
    for row in to_records(table.round(4)):
        facet_name = format_facet_label(row["material"], row["facet"])
        record = {
            "id": f"{facet_name}:{row['step']}",
            "material": row["material"],
            "facet": row["facet"],
            "facetName": facet_name,
            "step": format_chemistry(row["step"]),
            "status": row["status"],
            "reason": row["reason"],
            "isUsed": row["is_used"],
            "source": source_labels.get(row["source"], row["source"]),
            "barrier": row["barrier"],
            "computedBarrier": row["computed_barrier"],
            "uncertainty": row["uncertainty"],
            "estimatedBarrier": row["estimated_barrier"],
            "frequency": row["imaginary_frequency"],
        }
        if load_structure and row["status"] == VERIFIED:
            record["structure"] = serialize_centered_structure(load_structure(row))
            record["bond"] = [int(index) for index in row["bond"].split()]
        records.append(record)
    return records
