"""Files of examples: reading them, checking them and splitting them."""

from burnish.data.cases import Cases, cases_from, load_cases
from burnish.data.checks import audit
from burnish.data.export import write_predictions
from burnish.data.sources import read_table
from burnish.data.splits import Split, split_cases
from burnish.data.table import Reading, Table
from burnish.data.tasks import Task, infer_task

__all__ = [
    "Cases",
    "Reading",
    "Split",
    "Table",
    "Task",
    "audit",
    "cases_from",
    "infer_task",
    "load_cases",
    "read_table",
    "split_cases",
    "write_predictions",
]
