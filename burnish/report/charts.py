"""Charts as inline SVG. leather lays them out, and the page's style sheet colours them."""

import math
import re
from collections.abc import Sequence
from statistics import quantiles
from typing import Any, NamedTuple
from xml.etree.ElementTree import Element, SubElement, tostring

import leather
from markupsafe import Markup

_WIDTH, _HEIGHT = 600, 370
_MOST_TICKS = 12
_SCORES = [0, 0.25, 0.5, 0.75, 1]


class Point(NamedTuple):
    x: float | None
    y: float | None
    tip: str = ""
    tag: str = ""


GAP = Point(None, None)


class Chart:
    """`x` is the largest value of a count, or a list of places. `y` is a score unless it is given.

    A mark's `kind` is its CSS class, and a `label` puts it in the legend.
    """

    def __init__(
        self, x_name: str, x: int | Sequence[int], y_name: str | None, y_top: int | None = None
    ) -> None:
        self.legend: dict[str, str] = {}
        self._chart = chart = leather.Chart()
        if isinstance(x, int):
            chart.add_x_scale(0, max(x, 10))
            chart.add_x_axis(None, lambda value, *_: f"{value:,.0f}", x_name)
        else:
            chart.set_x_scale(leather.Ordinal(list(x)))
            chart.add_x_axis(list(x)[:: math.ceil(len(x) / _MOST_TICKS)], name=x_name)
        chart.add_y_scale(0, y_top or 1)
        ticks = list(range(0, y_top + 1, math.ceil(y_top / 6))) if y_top else _SCORES
        chart.add_y_axis(ticks, lambda value, *_: f"{value:g}" if y_name else "", y_name)

    def line(self, kind: str, points: Sequence[Point], label: str = "") -> None:
        """A `GAP` among the points lifts the pen."""
        self._add(kind, points, leather.Line("currentColor"), label)

    def dots(self, kind: str, points: Sequence[Point], label: str = "", size: float = 4) -> None:
        self._add(kind, points, leather.Dots("currentColor", size), label)

    def level(self, kind: str, point: Point, label: str) -> None:
        """A line right across the chart."""
        self._add(kind, [point], _Level(), label)

    def box(self, kind: str, points: Sequence[Point], label: str = "") -> None:
        """The quartiles and extremes of points that share an x."""
        self._add(kind, points, _Box(), label)

    def svg(self, description: str) -> Markup:
        view = f"36 34 {_WIDTH - 50} {_HEIGHT - 52}"  # Less leather's wide margins.
        root = Element("svg", {"viewBox": view, "role": "img", "aria-label": description})
        root.append(self._chart.to_svg_group(_WIDTH, _HEIGHT))
        for element in root.iter():
            attributes = element.attrib.items()
            element.attrib = {k: _rounded(v) for k, v in attributes if v and "font" not in k}
        return Markup(tostring(root, encoding="unicode"))  # ElementTree has escaped the text.

    def _add(self, kind: str, points: Sequence[Point], shape: Any, label: str) -> None:
        if any(point.y is not None for point in points):
            self._chart.add_series(leather.Series(points), _Styled(kind, shape))
            if label:
                self.legend[kind] = label


def _rounded(text: str) -> str:
    return re.sub(r"(\.\d\d)\d+\b(?!E)", r"\1", text)


class _Styled:
    """A leather shape with a class, a tooltip and tag for each dot, and no legend of its own."""

    def __init__(self, kind: str, shape: Any) -> None:
        self._kind, self._shape = kind, shape

    def validate_series(self, series: Any) -> None: ...

    def legend_to_svg(self, series: Any, palette: Any) -> list[Any]:
        return []

    def to_svg(self, width: float, height: float, x: Any, y: Any, series: Any, _: Any) -> Element:
        group: Element = self._shape.to_svg(width, height, x, y, series, iter(()))
        group.set("class", f"mark {self._kind}")
        points = [each.row for each in series.data() if each.y is not None]
        for circle, point in zip(group.findall("circle"), points, strict=False):
            SubElement(circle, "title").text = point.tip
            if point.tag:
                place = {"x": circle.attrib["cx"], "y": circle.attrib["cy"], "dy": "-13"}
                SubElement(group, "text", place).text = point.tag
        return group


class _Level:
    def to_svg(self, width: float, height: float, x: Any, y: Any, series: Any, _: Any) -> Element:
        group = Element("g")
        SubElement(group, "path", d=f"M0 {y.project(series.max(1), height, 0):.1f} H{width}")
        return group


class _Box:
    def to_svg(self, width: float, height: float, x: Any, y: Any, series: Any, _: Any) -> Element:
        values = series.values(1)
        middle = quantiles(values, method="inclusive") if len(values) > 1 else values * 3
        figures = [min(values), *middle, max(values)]
        low, first, median, third, high = (float(y.project(v, height, 0)) for v in figures)
        start, end = map(float, x.project_interval(series.min(0), 0, width))
        centre, half = (start + end) / 2, min(18.0, (end - start) * 0.4)
        left, right, group = centre - half, centre + half, Element("g")
        tip = "Lowest {:.2f}, quartiles {:.2f}, {:.2f} and {:.2f}, highest {:.2f}"
        SubElement(group, "title").text = tip.format(*figures)
        whiskers = f"M{centre} {low} V{first} M{centre} {third} V{high}"
        caps = " ".join(f"M{centre - half / 2} {at} h{half}" for at in (low, high))
        SubElement(group, "path", {"class": "whisker", "d": f"{whiskers} {caps}"})
        outline = f"M{left} {first} H{right} V{third} H{left} Z"
        SubElement(group, "path", {"class": "body", "d": outline})
        SubElement(group, "path", {"class": "median", "d": f"M{left} {median} H{right}"})
        return group
