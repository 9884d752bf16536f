"""A finished study's choice of barriers, analyzed again with barriers that the user states."""

import numpy as np
import pandas as pd

from aedflow.analysis.activity.transition_states import reject_stated_transition_states
from aedflow.thermo.reaction import load_reaction
from aedflow.thermo.settings import ReactionSettings


def test_stated_barriers_override_stored_choice_and_other_rows_keep_it():
    reaction = load_reaction(ReactionSettings(name="ammonia"))
    scaled_step, fixed_step = (step.text for step in reaction.steps[:2])
    rows = pd.DataFrame(
        {
            "step": [fixed_step, scaled_step, scaled_step, scaled_step],
            "is_used": [True, True, True, False],
            "reason": ["", "", "", "stored reason"],
        }
    ).assign(status="verified", uncertainty=0.9, estimate_uncertainty=0.36)
    is_stated = np.array([False, True, False, False])

    table = reject_stated_transition_states(rows, reaction, np.full(4, 0.2), is_stated)

    assert table["is_used"].tolist() == [False, False, True, False]
    assert table["reason"].tolist() == [
        "the reaction file states this barrier",
        "the table of the setting barriers states this barrier",
        "",
        "stored reason",
    ]
