"""Plan a screening without downloading or writing results, for `aedflow check`."""

from aedflow.config.study import Settings
from aedflow.engine.fetch_model import FetchModelTask
from aedflow.engine.run_record import RunRecord
from aedflow.engine.task import TaskContext
from aedflow.potentials.registry import catalog
from aedflow.potentials.registry.checks import is_model_available
from aedflow.potentials.registry.weights import preview_card, resolve_model_card
from aedflow.screening.planning.builder import build_screening_plan
from aedflow.screening.planning.materials import list_materials, read_crystals
from aedflow.screening.planning.plan import ScreeningPlan
from aedflow.screening.tasks.plan import PlanScreeningTask


def preview_plan(settings: Settings) -> tuple[ScreeningPlan | None, bool]:
    """Return the plan of the materials that are on disk, and whether those are all materials.

    The plan is None if the `model` settings are invalid.
    """
    context = TaskContext(RunRecord(settings=settings))
    planner = context.get(PlanScreeningTask)
    card = context.get(FetchModelTask).preview_card()
    if card is None and is_model_available(settings.model):  # only the second model is missing
        card = resolve_model_card(settings.model)
    if card is None and settings.model.name in (*catalog.UMA_NAMES, catalog.OMNI_NAME):
        card = preview_card(settings.model)
    if card is None:
        return None, False
    if planner.can_preview():
        return planner.build_plan(card, lambda files: None), True
    local_rows = [row for row in list_materials(settings).rows if not row.is_mp_id]
    # `validation.full` may name a material that has yet to be downloaded.
    validation = settings.validation.model_copy(update={"full": []})
    local_settings = settings.model_copy(update={"validation": validation})
    return build_screening_plan(local_settings, card, read_crystals(local_rows, settings)), False
