"""Where a run or a comparison stands, from its record and the dashboard's process for it."""

from dataclasses import dataclass
from functools import cached_property
from pathlib import Path

from burnish.api.review import scoring_lines
from burnish.api.themes import can_edit
from burnish.core import digest
from burnish.dashboard import keys, processes
from burnish.dashboard.form import in_form_terms
from burnish.store.events import Reviewed
from burnish.store.reader import RunView


def mark_of(view: RunView) -> str:
    """Noted at a launch. While it stays the same, the process has done nothing to the run."""
    return digest(view.progress_mark())


@dataclass(frozen=True)
class RunStanding:
    """What the controls on a run's page depend on."""

    home: Path
    view: RunView

    @cached_property
    def _launch(self) -> processes.Launch | None:
        return processes.launched(self.home, self.view.record.name)

    @cached_property
    def _untouched(self) -> bool:
        return self._launch is not None and self._launch.note == mark_of(self.view)

    @cached_property
    def state(self) -> str:
        """The record's status, or starting, stopping, or elsewhere if it is not ours to stop."""
        status, launch = self.view.record.status, self._launch
        if status == "finished" or not (launch and launch.alive):
            return "elsewhere" if status == "running" else status
        if status == "running" and not launch.stopping:
            return status
        return "starting" if self._untouched and not launch.stopping else "stopping"

    @property
    def failure(self) -> str:
        """Why the last process ended before it got to the run."""
        launch = self._launch
        if not launch or launch.alive or launch.stopping or not self._untouched:
            return ""
        said = launch.output.rpartition("\nError: ")[2].removeprefix("Error: ")
        return in_form_terms(said) or "Its process was ended from outside, and left no message."

    @property
    def fraction(self) -> float:
        """Of the nearest cap."""
        caps, spent = self.view.record.spec["budget"] or {}, vars(self.view.spent)
        return max(((spent[n] or 0) / caps[n] for n in spent if caps.get(n)), default=0.0)

    @cached_property
    def review(self) -> Reviewed | None:
        return self.view.latest(Reviewed)

    @property
    def themes_are_open(self) -> bool:
        return can_edit(self.view)

    @property
    def warnings(self) -> list[str]:
        return [*map(in_form_terms, self.review.warnings if self.review else ())]

    @property
    def scoring(self) -> list[str]:
        return scoring_lines(self.view.record.spec["evaluators"])

    @property
    def missing_keys(self) -> list[str]:
        return keys.missing(self.view.record.spec)
