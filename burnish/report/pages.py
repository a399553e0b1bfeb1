"""Whole pages, from templates that escape all that they are given."""

import base64
import hashlib
import shlex
from dataclasses import dataclass
from functools import cached_property
from importlib.metadata import version
from importlib.resources import files
from typing import Any
from urllib.parse import quote

from jinja2 import ChoiceLoader, Environment, PackageLoader
from markupsafe import Markup

from burnish.core.content import is_conversation, readable, turn_text
from burnish.core.logged import logged
from burnish.core.prompt import inputs_text
from burnish.core.text import count, excerpt, visible
from burnish.redaction import hide_keys
from burnish.report import case_rows, charts, formats, metric_sheets, sections
from burnish.report.story import MOST_ITERATIONS, Story
from burnish.runs.comparison import Comparison
from burnish.runs.themes import describe_support
from burnish.store import Store
from burnish.store.runs import RunRecord

SIGNATURE = '<meta name="generator" content="burnish'
_MOST_ROWS = 200


@dataclass(frozen=True)
class Templates:
    """The templates of some packages. Only a `served` page has scripts, forms and links to others.

    Every style sheet and script among them is put in each page, so that nothing is loaded.
    """

    packages: tuple[str, ...]
    served: bool = False

    def render(self, template: str, **values: Any) -> str:
        return visible(hide_keys(self._environment.get_template(template).render(**values)))

    @cached_property
    def policy(self) -> str:
        """Nothing may load or run but the page's own style sheet and script."""
        rules = ["default-src 'none'", "base-uri 'none'", "img-src data:"]
        rules.append(f"style-src {_hash(self._joined('.css'))}")
        if self.served:
            rules += [f"script-src {_hash(self._joined('.js'))}", "connect-src 'self'"]
        return "; ".join([*rules, "form-action " + ("'self'" if self.served else "'none'")])

    def _joined(self, suffix: str) -> Markup:
        folders = (files(package) / "templates" for package in reversed(self.packages))
        paths = (path for each in folders for path in sorted(each.iterdir(), key=str))
        return Markup("\n".join(p.read_text("utf-8") for p in paths if p.name.endswith(suffix)))

    @cached_property
    def _environment(self) -> Environment:
        loader = ChoiceLoader([PackageLoader(package) for package in self.packages])
        made = Environment(loader=loader, autoescape=True, trim_blocks=True, lstrip_blocks=True)
        made.filters |= {each.__name__: each for each in (*formats.FILTERS, inputs_text, quote)}
        made.filters |= {"turn_text": turn_text, "readable": readable, "excerpt": excerpt}
        made.filters["shell_word"] = shlex.quote
        made.tests |= {"conversation": is_conversation, "cut": formats.is_cut}
        made.filters["counted"] = count  # Jinja has a `count` of its own.
        made.globals |= {"charts": charts, "sections": sections, "MOST_ITERATIONS": MOST_ITERATIONS}
        made.globals |= {"case_rows": case_rows, "metric_sheets": metric_sheets}
        made.globals |= {
            "served": self.served,
            "policy": self.policy,
            "version": version("burnish"),
        }
        made.globals["worded"] = str  # The workbench puts a note in terms of its own controls.
        made.globals |= {"logged": logged, "describe_support": describe_support}
        made.globals |= {"style": self._joined(".css"), "script": self._joined(".js")}
        return made


_FILE = Templates(("burnish.report",))


def run_values(store: Store, record: RunRecord) -> dict[str, Any]:
    return {"story": Story(store, record), "record": record, "gallery": sections.Gallery()}


def run_page(store: Store, record: RunRecord) -> str:
    """One self-contained page."""
    return _FILE.render("run.html", **run_values(store, record))


def comparison_values(store: Store, record: RunRecord) -> dict[str, Any]:
    found, gallery = Comparison(store, record), sections.Gallery()
    return {"found": found, "record": record, "gallery": gallery, "most_rows": _MOST_ROWS}


def comparison_page(store: Store, record: RunRecord) -> str:
    return _FILE.render("sides.html", **comparison_values(store, record))


def _hash(text: str) -> str:
    return f"'sha256-{base64.b64encode(hashlib.sha256(text.encode()).digest()).decode()}'"
