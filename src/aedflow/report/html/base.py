"""Render a self-contained HTML file with inline styles, scripts, data and figures.

Both reports start with the conclusion, the glossary and the caveats. Each further section is a
template that may use the macros of assets/widgets.html.
"""

import math
import re
from base64 import b64encode
from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import asdict, dataclass, field
from typing import Any, Literal
from urllib.parse import urlencode

import pandas as pd
from ase.data import chemical_symbols, covalent_radii
from ase.data.colors import jmol_colors
from jinja2 import ChoiceLoader, Environment, PackageLoader, StrictUndefined
from markupsafe import Markup

from aedflow.analysis.names import format_material_label
from aedflow.report import formatting
from aedflow.text import format_count, format_list

SHARED_SCRIPTS = ["elements.js", "router.js", "figures.js", "tables.js", "scenes.js"]
MEDIA_TYPES = {"png": "image/png", "pdf": "application/pdf"}

Remarks = list[tuple[str, str]]  # material or cluster, and remark


@dataclass(frozen=True)
class Caveat:
    """A warning about the results, repeated in the view of each material or cluster it lists."""

    level: Literal["bad", "warn", "fine"]
    title: str
    text: str = ""
    materials: Remarks = field(default_factory=list)
    subject_title: str = ""  # the title for a single material or cluster; no glossary terms


@dataclass(frozen=True)
class Finding:
    """The top candidate of one ranking, with the rationale and the confidence."""

    measure: str
    name: str
    detail: str  # displayed next to the name
    rationale: str
    confidence_note: str
    runners_up: list[str]  # the next candidates whose rank intervals overlap its own
    section: str  # the id of the section with the full ranking


@dataclass(frozen=True)
class Conclusion:
    """The summary of a report. It precedes the glossary, so it avoids the glossary's terms."""

    headline: str
    findings: list[Finding]
    remarks: list[str]


@dataclass(frozen=True)
class PageSection:
    """A section with the template `{id}.html`, listed as `title` in the navigation bar."""

    id: str
    title: str


@dataclass(frozen=True)
class Page:
    """The content that the base template of both reports requires."""

    title: str
    facts: list[str]  # displayed under the title
    subject: Literal["material", "cluster"]  # what a name links to, and the id of its section
    labels: Mapping[str, str]  # display label by name
    conclusion: Conclusion
    glossary: Mapping[str, str]
    caveats: Sequence[Caveat]
    sections: Sequence[PageSection]
    scripts: Sequence[str]
    data: dict[str, Any]  # JSON-serializable input of the scripts
    figures: Mapping[str, bytes]  # by file name


def render_html(page: Page, package: str | None = None, **context: Any) -> str:
    """Render `page`, passing `context` to its templates.

    Templates and scripts are looked up in the assets of `package`, then in the shared assets.
    """
    packages = [package, "aedflow.report"] if package else ["aedflow.report"]
    loader = ChoiceLoader([PackageLoader(name, "assets") for name in packages])
    environment = Environment(loader=loader, autoescape=True, undefined=StrictUndefined)
    environment.policies["json.dumps_kwargs"] = {"separators": (",", ":"), "allow_nan": False}
    environment.filters |= {
        "format_material_label": format_material_label,
        "format_adsorbate_label": formatting.format_adsorbate_label,
        "format_count": format_count,
        "format_list": format_list,
        "format_magnitude": lambda number: formatting.format_scientific(math.log10(number)),
        "format_number": formatting.format_number,
        "format_chemistry": formatting.format_chemistry,
        "format_percent": formatting.format_percent,
        "format_significant_digits": formatting.format_significant_digits,
        "replace_unit_spaces": _replace_unit_spaces,
    }
    environment.globals |= {
        "page": page,
        "formatting": formatting,
        "build_fragment": lambda **parameters: "#" + urlencode(parameters, errors="replace"),
        "read_asset": lambda name: Markup(loader.get_source(environment, name)[0]),
        "get_figure_url": lambda name: encode_data_url(page.figures[name], name.rpartition(".")[2]),
    }
    return environment.get_template("frame.html").render(
        context, scripts=[*SHARED_SCRIPTS, *page.scripts], data=_build_shared_data(page) | page.data
    )


def encode_data_url(content: bytes, suffix: str) -> str:
    """Encode `content` as a data URL with the media type of the file `suffix`."""
    return f"data:{MEDIA_TYPES[suffix]};base64,{b64encode(content).decode()}"


def to_records(table: pd.DataFrame) -> list[dict[Any, Any]]:
    """Convert `table` to one dictionary per row, with None for missing values."""
    return table.astype(object).where(table.notna(), None).to_dict("records")


def group_remarks(remarks: Iterable[tuple[str, str]]) -> Remarks:
    """Join the remarks of each material into one entry of `Caveat.materials`."""
    groups = defaultdict(list)
    for name, remark in remarks:
        groups[name].append(remark)
    return [(name, "; ".join(group)) for name, group in groups.items()]


def _replace_unit_spaces(text: str) -> str:
    """Join each number to its unit with a no-break space."""
    return re.sub(r"(?<=\d) (?=eV|Å|s⁻¹|V\b)", "\N{NO-BREAK SPACE}", text)


def _build_shared_data(page: Page) -> dict[str, Any]:
    colors = (jmol_colors * 255).round().tolist()
    return {
        "subject": page.subject,
        "caveats": [asdict(caveat) for caveat in page.caveats if caveat.materials],
        "palette": formatting.COLORS,
        "themeColors": {
            "TEXT_COLOR": formatting.TEXT_COLOR,
            "MUTED_COLOR": formatting.MUTED_COLOR,
            "PALE_COLOR": formatting.PALE_COLOR,
            "BORDER_COLOR": formatting.BORDER_COLOR,
        },
        "elements": [
            {"symbol": symbol, "radius": float(radius), "rgb": rgb}
            for symbol, radius, rgb in zip(chemical_symbols, covalent_radii, colors, strict=False)
        ],
    }
