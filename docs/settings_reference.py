"""Generate settings.md from the settings models: `python docs/settings_reference.py`."""

import json
from collections.abc import Iterator
from pathlib import Path
from typing import Any, Literal, get_args, get_origin

from pydantic import BaseModel
from pydantic.fields import FieldInfo
from pydantic_core import to_jsonable_python

from aedflow.config.site import ClusterConfig
from aedflow.config.study import Settings

PAGE_PATH = Path(__file__).parent / "reference/settings.md"
INTRODUCTION = """# Settings

<!-- Made by settings_reference.py from the types. Edit those. -->

The keys of `config/config.yaml`, and last those of a profile's `site` block.
"""
BOUND_LABELS = {"ge": "at least", "gt": "above", "le": "at most"}


def find_sections(annotation: Any) -> list[type[BaseModel]]:
    if get_origin(annotation) is None and isinstance(annotation, type):
        return [annotation] if issubclass(annotation, BaseModel) else []
    return [section for argument in get_args(annotation) for section in find_sections(argument)]


def iter_sections(path: str, section: type[BaseModel]) -> Iterator[tuple[type[BaseModel], str]]:
    yield section, path
    for name, field in section.model_fields.items():
        for subsection in find_sections(field.annotation):
            yield from iter_sections(f"{path}.{name}".lstrip("."), subsection)


def format_allowed_values(field: FieldInfo) -> str:
    if get_origin(field.annotation) is Literal:
        return ", ".join(f"`{choice}`" for choice in get_args(field.annotation))
    bounds = {
        bound: f"{getattr(constraint, bound):g}"
        for constraint in field.metadata
        for bound in BOUND_LABELS
        if hasattr(constraint, bound)
    }
    if bounds.keys() == {"ge", "le"}:
        return f"{bounds['ge']} to {bounds['le']}"
    return ", ".join(f"{BOUND_LABELS[bound]} {value}" for bound, value in bounds.items())


def format_row(name: str, field: FieldInfo, paths: dict[type[BaseModel], str]) -> str:
    if sections := find_sections(field.annotation):
        default_text = f"[keys](#{paths[sections[0]].replace('.', '')})"
    elif field.is_required():
        default_text = "required"
    else:
        default = field.get_default(call_default_factory=True)
        default_text = f"`{json.dumps(to_jsonable_python(default))}`"

    description = " ".join((field.description or "").split())
    return f"| `{name}` | {default_text} | {format_allowed_values(field)} | {description} |"


def format_table(section: type[BaseModel], paths: dict[type[BaseModel], str]) -> str:
    rows = [format_row(name, field, paths) for name, field in section.model_fields.items()]
    title = paths[section] or "Top level"
    header = f"## {title}\n\n| Key | Default | Allowed | Meaning |\n|---|---|---|---|\n"
    return header + "\n".join(rows) + "\n"


def render_page() -> str:
    # A section that occurs twice, as `model` does, is listed at its first path.
    paths: dict[type[BaseModel], str] = {}
    for section, path in [*iter_sections("", Settings), *iter_sections("site", ClusterConfig)]:
        paths.setdefault(section, path)
    return "\n".join([INTRODUCTION, *(format_table(section, paths) for section in paths)])


if __name__ == "__main__":
    PAGE_PATH.write_text(render_page())
