"""Running a few cases to see which prompts an app has."""

import asyncio
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, field

from burnish.core import Case, as_text
from burnish.errors import InputError
from burnish.programs.app.binding import Binder
from burnish.programs.app.invoking import Invoker
from burnish.programs.app.loading import Node
from burnish.programs.app.observing import Observation, Watcher
from burnish.programs.base import Probe
from burnish.rollouts.faults import BudgetExhausted, Unscored
from burnish.rollouts.meter import Meter
from burnish.rollouts.trace import Trace

_BATCH = 4
_MOST_CASES = 40
_CASES_PER_NODE = 3
_CONSIDERED = 500
_FEW_VALUES = 24


@dataclass
class Survey:
    """`share` is how much of the budget it may take to look for more nodes."""

    invoker: Invoker
    nodes: Sequence[Node]
    probe: Probe
    share: float = 0.12
    watchers: list[Watcher] = field(default_factory=list)
    _spent: list[float] = field(default_factory=list)

    @property
    def observations(self) -> list[Observation]:
        return [seen for watcher in self.watchers for seen in watcher.observations]

    @property
    def unreached(self) -> list[str]:
        visited = {"", *(node for watcher in self.watchers for node in watcher.visited)}
        paths = [node.path for node in self.nodes if node.certain and node.path not in visited]
        return [path for path in paths if path.rpartition("/")[0] in visited]

    async def explore(self, cases: Sequence[Case]) -> None:
        """Go on while there is more to learn. The baseline gets these answers for nothing."""
        order, kinds = _varied(cases)
        for start in range(0, len(order), _BATCH):
            before = {seen.node for seen in self.observations}
            try:
                await self.add(order[start : start + _BATCH])
            except BudgetExhausted:
                break
            reached = Counter(n for w in self.watchers for n in {o.node for o in w.observations})
            thin = min(reached.values(), default=0) < _CASES_PER_NODE or set(reached) != before
            curious = thin or self.unreached or len(self.watchers) < kinds
            spent = max(self._spent, default=0) - min(self._spent, default=0)
            too_dear = spent * (1 + _BATCH / len(self.watchers)) > self.share
            if not curious or too_dear or self._hopeless():
                break
        self.check_for_calls()

    def _hopeless(self) -> bool:
        return not self.observations and all(watcher.error for watcher in self.watchers)

    async def add(self, cases: Sequence[Case], *, every: bool = False) -> None:
        """A case that a provider's fault spoils is left out, unless `every` one is needed."""
        results = await asyncio.gather(*map(self._watch, cases), return_exceptions=True)
        self.watchers += [each for each in results if isinstance(each, Watcher)]
        for error in (each for each in results if isinstance(each, BaseException)):
            passing = isinstance(error, Unscored) and not isinstance(error, BudgetExhausted)
            if every or not passing or not self.watchers:
                raise error

    async def _watch(self, case: Case) -> Watcher:
        watcher = Watcher(case)

        async def work(trace: Trace) -> None:
            self._note_spending(trace)
            try:
                watcher.result = await self.invoker.invoke(Binder((), {}), trace, watcher)
            finally:
                self._note_spending(trace)

        watcher.error = (await self.probe(work, case)).error or ""
        return watcher

    def _note_spending(self, trace: Trace) -> None:
        if isinstance(trace.gate, Meter):
            self._spent.append(trace.gate.ledger.fraction)

    def check_for_calls(self) -> None:
        if not self.watchers:
            raise InputError("The budget ran out before the app had finished one case; raise it.")
        if self.observations:
            return
        if error := next((watcher.error for watcher in self.watchers if watcher.error), None):
            raise InputError(
                f"The app fails before it calls a model, with {error.rstrip('.')}. Check that the "
                "input columns are what it expects, and that it runs by itself."
            )
        raise InputError(
            f"The app called no LangChain chat model on {len(self.watchers)} cases, so it has no "
            "prompt that burnish can see. Calls made with a provider's own SDK are invisible."
        )

    async def remembering(self) -> set[str]:
        """Nodes that call no model when a case comes again. The answers are replayed, for free."""
        firsts = {o.node: w for w in reversed(self.watchers) for o in w.observations}
        again = Survey(self.invoker, self.nodes, self.probe)
        try:
            await again.add(list({w.case.id: w.case for w in firsts.values()}.values()))
        except Unscored:
            return set()
        return {
            node
            for watcher in again.watchers
            for node, first in firsts.items()
            if first.case.id == watcher.case.id and node in watcher.visited and not watcher.error
            if all(seen.node != node for seen in watcher.observations)
        }


def _varied(cases: Sequence[Case]) -> tuple[list[Case], int]:
    """Cases in an order that soon meets every label and option, and how many that takes."""
    rows = {case.text: (case, _cells(case)) for case in cases[:_CONSIDERED]}
    values = Counter(name for name, _ in {cell for _, cells in rows.values() for cell in cells})
    few = {name for name, count in values.items() if count <= min(_FEW_VALUES, len(rows) / 2)}
    left = [(case, [cell for cell in cells if cell[0] in few]) for case, cells in rows.values()]
    order, met = list[Case](), Counter[tuple[str, str]]()
    while left and len(order) < _MOST_CASES:
        best = min(range(len(left)), key=lambda at: sum(met[cell] for cell in left[at][1]))
        case, cells = left.pop(best)
        order.append(case)
        met.update(cells)
    return order, max((values[name] for name in few), default=0)


def _cells(case: Case) -> list[tuple[str, str]]:
    row = {**case.extra, **case.inputs, "": case.expected}
    return [(name, as_text(value)) for name, value in row.items()]
