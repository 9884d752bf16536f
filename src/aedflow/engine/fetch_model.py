"""Define the task that locates or downloads the models and writes their model cards."""

from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING

from typing_extensions import override

from aedflow import __version__
from aedflow.engine.task import RerunReason, Task
from aedflow.errors import InputError
from aedflow.io.atomic_files import compute_cache_key, read_json, write_json
from aedflow.potentials.registry.model_card import ModelCard
from aedflow.potentials.settings import ModelSettings
from aedflow.store.layout import WORK_DIRECTORY

if TYPE_CHECKING:
    from aedflow.engine.runner import TaskRunner


class FetchModelTask(Task):
    """Resolve the study's model, and `validation.model` if it is used, to a `ModelCard`."""

    rule = name = "fetch_model"
    OUTPUT = f"{WORK_DIRECTORY}/model.json"

    @cached_property
    @override
    def cache_key(self) -> str:
        models = [model.model_dump(mode="json", exclude={"device"}) for model in self._models]
        return compute_cache_key(self.version, *models)

    @cached_property
    @override
    def source_files(self) -> list[Path]:
        return [path for model in self._models for path in model.files]

    @override
    def compute(self, runner: "TaskRunner") -> None:
        from aedflow.potentials.registry.weights import resolve_model_card

        card = resolve_model_card(self.settings.model).model_dump(mode="json")
        record = {"card": card, "made_by": self._installation_id}
        if second_card := self._resolve_second_card():
            record["second_card"] = second_card.model_dump(mode="json")
        write_json(Path(self.output), record)

    @property
    def card(self) -> ModelCard:
        """The model card that this task wrote."""
        return ModelCard.model_validate(read_json(Path(self.output))["card"])

    @cached_property
    def rerun_reason(self) -> RerunReason | None:
        """The reason to rerun, which includes a moved study, since the card contains a path.

        If the model is unavailable at the new location, the old card still serves for analysis.
        """
        if reason := super().rerun_reason:
            return reason
        has_moved = read_json(Path(self.output))["made_by"] != self._installation_id
        if has_moved and self._is_model_available():
            return RerunReason("outdated")
        return None

    def preview_card(self) -> ModelCard | None:
        """Return the model card, or None if that requires a download."""
        from aedflow.potentials.registry.weights import resolve_model_card

        if not self.rerun_reason:
            return self.card
        return resolve_model_card(self.settings.model) if self._is_model_available() else None

    def get_second_card(self) -> ModelCard | None:
        """Return the card of `validation.model`, or None if it is unused or needs a download."""
        if not self.settings.second_model:
            return None
        if not self.rerun_reason:
            return ModelCard.model_validate(read_json(Path(self.output))["second_card"])
        return self._resolve_second_card() if self._is_model_available() else None

    def _resolve_second_card(self) -> ModelCard | None:
        from aedflow.potentials.registry.weights import resolve_model_card

        if not (model := self.settings.second_model):
            return None
        try:
            return resolve_model_card(model)
        except InputError as error:
            raise InputError(f"validation.model: {str(error).removeprefix('model: ')}") from error

    @property
    def _models(self) -> list[ModelSettings]:
        return [model for model in (self.settings.model, self.settings.second_model) if model]

    def _is_model_available(self) -> bool:
        from aedflow.potentials.registry.checks import is_model_available

        return all(map(is_model_available, self._models))

    @property
    def _installation_id(self) -> list[str]:
        return [__version__, __file__, *(str(file.absolute()) for file in self.source_files)]
