"""The report's charts, as inline SVG. leather lays them out, and the style sheet colours them."""

import math
import re
from collections import defaultdict
from collections.abc import Mapping, Sequence
from itertools import pairwise
from statistics import fmean, quantiles
from typing import Any, NamedTuple
from xml.etree.ElementTree import Element, SubElement, tostring

import leather
from markupsafe import Markup

from burnish.core.text import count
from burnish.report.formats import score
from burnish.report.story import Story
from burnish.store.events import RoundEnded
from burnish.store.reader import Iteration, Mark

_WIDTH, _HEIGHT = 600, 370
_MOST_TICKS = 12
_SCORES = [0, 0.25, 0.5, 0.75, 1]
_REFERENCE_KINDS = ("dashed start", "dashed kept")


class Point(NamedTuple):
    """A place on a chart, with any tooltip, and any tag to write above it."""

    x: float | None
    y: float | None
    tip: str = ""
    tag: str = ""


GAP = Point(None, None)


class Chart:
    """Two axes and the marks on them.

    `x` is the largest value of a count, or a list of places. `y` is a score unless it is given.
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


# The charts of a run. Each is None where the run has nothing to draw yet.


def progress(story: Story) -> Chart | None:
    """Score against calls spent."""
    # A refunded call can leave the total below what it once was.
    last_round = story.last_round.calls if story.last_round else 0
    spent = max(story.spent.calls, last_round, *(each.calls for each in story.iterations))
    if not (leaders := _leaders(story, spent)):
        return None
    chart = Chart("Calls spent", spent, story.metric)
    tried = [_point(each, each.calls, "validation") for each in story.shown]
    chart.dots("tried", tried, "Candidates on validation", size=3)
    turns = pairwise([*leaders, Point(spent, None)])
    steps = [point for now, then in turns for point in (now, Point(then.x, now.y))]
    chart.line("solid best", steps, "Leader on validation")
    chart.dots("best", leaders, size=3)
    if test := (story.record.result or {}).get("test"):
        for side, x, name in (("baseline", 0, "Start"), ("best", spent, "Winner")):
            tip = f"{name}: {score(test[side])} on {count(test['cases'], 'test case')}"
            chart.dots("test", [Point(x, test[side], tip)], "Start and winner on test", size=6)
    return chart


def _leaders(story: Story, spent: int) -> list[Point]:
    points = [_point(story.baseline, 0, "validation")] if story.baseline else []
    for each in story.events(RoundEnded):
        tip = f"Round {each.number}: {score(each.score)} on {count(each.cases, 'case')}"
        points.append(Point(each.calls, each.score, tip))
    if story.best and story.winner:
        points.append(_point(story.best, spent, "validation"))
    return [point for point in points if point.y is not None]


def _point(iteration: Iteration, x: int, split: str) -> Point:
    scored = iteration.summary.get(split, {})
    value, cases = scored.get("score"), count(scored.get("cases", 0), f"{split} case")
    return Point(x, value, f"Iteration {iteration.number}: {score(value)} on {cases}")


def family_tree(story: Story) -> Chart | None:
    shown = story.shown
    if len(shown) < 2:
        return None
    generations = sorted({each.candidate.generation for each in shown})
    chart, places = Chart("Generation", generations, None), _places(story)
    line = [places[each.number] for each in story.main_line if each.number in places]
    family, size = story.ancestors, 4 if len(shown) < 80 else 2.5
    edges, dots = defaultdict[bool, list[Point]](list), defaultdict[str, list[Point]](list)
    for each in shown:
        dots["family" if each.number in family else each.status].append(places[each.number])
        for parent in story.parents_of(each):
            if parent.number in places:
                edges[each.number in family] += [places[parent.number], places[each.number], GAP]
    chart.line("faint", edges[False] if len(shown) < 80 else [])
    chart.line("faint best", edges[True])
    chart.line("solid best", line)
    chart.dots("tried", dots["rejected"], "Rejected", size)
    chart.dots("hollow start", dots["pending"], "Undecided", size)
    chart.dots("kept", dots["accepted"], "Accepted", size)
    chart.dots("best", dots["family"], f"{story.best_name} and ancestors", size + 1)
    chart.dots("halo best", [line[-1]._replace(tag="")], size=size + 5)
    return chart


def _places(story: Story) -> dict[int, Point]:
    heights, shown = _heights(story), story.shown
    roomy = len({each.candidate.generation for each in shown}) <= 16
    tags = {each.number: f"#{each.number}" for each in story.main_line if roomy}
    return {
        each.number: Point(
            each.candidate.generation,
            heights[each.number],
            f"Iteration {each.number}: {each.candidate.operator}, {each.status}. {each.why}",
            tags.get(each.number, ""),
        )
        for each in shown
    }


def _heights(story: Story) -> dict[int, float]:
    """A place from 0 to 1 for each number. The main line has the middle lane to itself."""
    lanes, generations = {each.number: 0 for each in story.main_line}, defaultdict(list)
    for each in story.shown:
        if each.number not in lanes:
            generations[each.candidate.generation].append(each)

    def pull(each: Iteration) -> float:
        return fmean([lanes.get(parent.number, 0) for parent in story.parents_of(each)] or [0])

    for _, iterations in sorted(generations.items()):
        # Children lie near their parents, which spares crossings.
        for lane, each in enumerate(sorted(iterations, key=pull), start=-(len(iterations) // 2)):
            lanes[each.number] = lane + (lane >= 0)
    reach = max(2, *map(abs, lanes.values()))
    return {each.number: 0.5 + 0.47 * lanes[each.number] / reach for each in story.shown}


def fitness_by_generation(story: Story) -> Chart | None:
    generations = [each for each in story.generations if each.members]
    if not generations:
        return None
    chart = Chart("Generation", [each.number for each in generations], "Fitness")
    for each in generations:
        points = [Point(each.number, kept["fitness"]) for kept in each.members]
        chart.box("box best", points, "Quartiles, median and extremes")
    return chart


def last_population(story: Story) -> Chart | None:
    """Each candidate's train and test scores, against the models asked once."""
    population = story.generations[-1].members if story.generations else []
    if not population:
        return None
    places = range(1, len(population) + 1)
    chart = Chart("Candidate, best first", places, story.metric)
    alone = [each for each in story.references if each["name"] != "the winner"]
    for kind, each in zip(_REFERENCE_KINDS, alone, strict=False):
        chart.level(kind, Point(1, each["score"]), f"{each['name'].capitalize()}, on test")
    found = [(story.by_id[each["id"]], n) for each, n in zip(population, places, strict=True)]
    train, test = ([_point(*each, split) for each in found] for split in ("train", "test"))
    test = [
        point._replace(tag=story.best_name.lower()) if each is story.best else point
        for point, (each, _) in zip(test, found, strict=True)
    ]
    chart.line("faint", [point for pair in zip(train, test, strict=True) for point in (*pair, GAP)])
    chart.dots("test", test, "Test", size=4.5)
    chart.dots("hollow best", train, "Train", size=6)
    return chart


def turns_per_episode(sides: Mapping[str, Sequence[Mark]]) -> Chart | None:
    series = {name: turns for name, side in sides.items() if (turns := _turns(side))}
    if not series:
        return None
    places = range(1, max(map(len, series.values())) + 1)
    chart = Chart(
        "Episode", places, "Turns", y_top=max(3, math.ceil(max(map(max, series.values()))))
    )
    for name, turns in series.items():
        kind, size = ("start", 5.5) if name == "Start" else ("best", 3.5)
        points = [Point(n, y, f"{name}, episode {n}: {y:.3g}") for n, y in enumerate(turns, 1)]
        chart.line(f"solid {kind}", points, name)
        chart.dots(kind, points, size=size)
    return chart


def _turns(marks: Sequence[Mark]) -> list[float]:
    """The mean at each place in a case's series of episodes, or each case's one episode."""
    outputs = (each.output for each in marks if each.output is not None)
    series = [[episode["turns"] for episode in output["episodes"]] for output in outputs]
    longest = max(map(len, series), default=0)
    if longest == 1:
        return [each[0] for each in series]
    return [fmean(each[n] for each in series if n < len(each)) for n in range(longest)]


# Shapes for leather to draw.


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
    """A line right across the chart, at the height of its one point."""

    def to_svg(self, width: float, height: float, x: Any, y: Any, series: Any, _: Any) -> Element:
        group = Element("g")
        SubElement(group, "path", d=f"M0 {y.project(series.max(1), height, 0):.1f} H{width}")
        return group


class _Box:
    """A box with whiskers."""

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
