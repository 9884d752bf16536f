"""Describe a scatter plot once, for both the HTML report and the saved figures."""

from dataclasses import dataclass, field


@dataclass(frozen=True)
class Series:
    """The style of a group of points. An empty `label` omits it from the legend."""

    label: str
    color: str
    is_hollow: bool = False


@dataclass(frozen=True)
class Curve:
    """A polyline. An empty `label` omits it from the legend."""

    label: str
    color: str
    points: list[list[float]]  # [x, y] pairs


@dataclass(frozen=True)
class Point:
    """A point that links to the view of its `facet` or, without one, of its `material`."""

    x: float
    y: float
    material: str
    label: str
    tooltip: str
    series: int  # index into `ScatterPlot.series`
    is_reference: bool = False
    size: float = 1  # relative radius
    interval: tuple[float, float] | None = None  # of y
    facet: str | None = None  # such as "Cu(211)"


@dataclass(frozen=True)
class ScatterPlot:
    """The content of a scatter plot. Earlier points are drawn on top of later ones."""

    name: str  # the figure's file name, and the id of its HTML element
    title: str
    x_label: str
    y_label: str
    points: list[Point]
    series: list[Series]
    label_order: list[int]  # indices of the points to label, by descending priority
    curves: list[Curve] = field(default_factory=list)
    notes: list[str] = field(default_factory=list)  # sentences below the legend
    leader_count: int = 0  # the first points, which get a magnified view; 0 for none
