"""Colors and text formatting shared by the figures and the HTML report."""

import math
import re

from aedflow.analysis.names import format_material_label
from aedflow.analysis.settings import DistanceMetric

# Okabe and Ito's color-blind-safe palette, without its yellow, which is illegible on white.
COLORS = ["#0072B2", "#D55E00", "#009E73", "#CC79A7", "#E69F00", "#56B4E9"]
TEXT_COLOR = "#1c2733"
MUTED_COLOR = "#5c6b7a"
PALE_COLOR = "#9aa7b3"
BORDER_COLOR = "#d5dce3"
MAX_LABEL_LENGTH = 24  # characters, of a short label
_SUBSCRIPTS = str.maketrans("0123456789", "₀₁₂₃₄₅₆₇₈₉")
_SUPERSCRIPTS = str.maketrans("-0123456789", "⁻⁰¹²³⁴⁵⁶⁷⁸⁹")

VALIDATION_STATUS_LABELS = {
    "passed": "passed",
    "refined": "refined",
    "rejected": "rejected",
    "failed": "check failed",
    "none": "not validated",
}


def get_color(index: int) -> str:
    """Return the palette color at `index`, cycling through the palette."""
    return COLORS[index % len(COLORS)]


def format_short_label(name: str) -> str:
    """Format a name, eliding its middle if it exceeds `MAX_LABEL_LENGTH`."""
    text = " ".join(format_material_label(name).split())
    half_length = MAX_LABEL_LENGTH // 2  # names in a series often differ only at the end
    return (
        text if len(text) <= MAX_LABEL_LENGTH else f"{text[:half_length]}…{text[1 - half_length :]}"
    )


def format_adsorbate_label(name: str) -> str:
    """Format an adsorbate name with the asterisk of an adsorbed species."""
    return f"*{format_short_label(name)}"


def format_chemistry(text: str) -> str:
    """Format an equation or a site with Unicode subscripts, charges and fractions."""
    text = re.sub(r"(?<=[A-Za-z)])\d+", lambda digits: digits[0].translate(_SUBSCRIPTS), text)
    return re.sub(r"\be-", "e⁻", text.replace("H+", "H⁺")).replace("1/2 ", "½ ")


def format_number(value: float | None, digits: int = 2) -> str:
    """Format `value` with a Unicode minus sign, or return "" for None."""
    return "" if value is None else f"{value:z.{digits}f}".replace("-", "−")


def format_power_of_ten(exponent: int) -> str:
    """Format 10 to the power of `exponent`, as in "10⁻³"."""
    return "10" + str(exponent).translate(_SUPERSCRIPTS)


def format_scientific(log_value: float) -> str:
    """Format 10 to the power of `log_value` with two significant digits, as in "2.5×10⁻⁴"."""
    exponent = math.floor(log_value)
    if -2 <= exponent < 3:
        return format_significant_digits(10**log_value)
    mantissa = round(10 ** (log_value - exponent), 1)
    if mantissa == 10:
        mantissa, exponent = 1, exponent + 1
    return f"{mantissa:.1f}×{format_power_of_ten(exponent)}"


def format_rate(log_rate: float) -> str:
    """Format a turnover frequency, given as its decimal logarithm, with its unit."""
    return f"{format_scientific(log_rate)} s⁻¹"


def format_rank_interval(low: int, high: int) -> str:
    """Format the 90% interval of a rank, in parentheses."""
    ranks = f"rank {low}" if low == high else f"ranks {low}–{high}"
    return f"(90% interval: {ranks})"


def format_distance_label(quantity: str, distance: DistanceMetric) -> str:
    """Append the unit of the `distance` metric to an axis label."""
    return f"{quantity} (shape)" if distance == "shape" else f"{quantity} (eV)"


def format_percent(fraction: float | None) -> str:
    """Format `fraction` as a percentage, rounding half up as the JavaScript does."""
    if fraction is None:
        return ""
    if 0 < fraction < 0.005:
        return "<1%"
    if 0.995 <= fraction < 1 - 1e-9:
        return ">99%"
    return f"{int(fraction * 100 + 0.5)}%"


def format_significant_digits(number: float, digits: int = 2) -> str:
    """Round `number` to `digits` significant digits, and format it without an exponent."""
    return f"{float(f'{number:.{digits}g}'):,.9f}".rstrip("0").rstrip(".")
