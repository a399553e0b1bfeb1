"""`pip install .` is enough, though the tests run beside every extra and what those bring in."""

import ast
import subprocess
import sys
import tomllib
from importlib.metadata import packages_distributions, requires
from pathlib import Path

from packaging.requirements import Requirement
from packaging.utils import canonicalize_name

ROOT = Path(__file__).parents[1]
NEED_AN_EXTRA = (
    "burnish.cluster",
    "burnish.models.local",
    "burnish.dashboard",
    "burnish.store.postgres",
    "burnish.tracking.spans",
)
SCRIPT = """
import importlib, sys
for name in sys.argv[1].split():
    sys.modules.setdefault(name, None)  # Which makes its import fail.
for name in sys.argv[2].split():
    importlib.import_module(name)
"""


def installed_with(requirements):
    """The distributions that pip installs for these requirements."""
    seen, waiting = set(), list(map(Requirement, requirements))
    while waiting:
        wanted = waiting.pop()
        for extra in ("", *wanted.extras):
            if (key := (canonicalize_name(wanted.name), extra)) not in seen:
                seen.add(key)
                needs = map(Requirement, requires(wanted.name) or ())
                waiting += [n for n in needs if not n.marker or n.marker.evaluate({"extra": extra})]
    return {name for name, _ in seen}


def test_every_module_imports_with_the_declared_dependencies_alone():
    project = tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]
    present = installed_with(project["dependencies"]) | {"burnish"}
    absent = [
        package
        for package, owners in packages_distributions().items()
        if present.isdisjoint(map(canonicalize_name, owners))
        and package not in sys.stdlib_module_names
    ]
    paths = [path.relative_to(ROOT) for path in sorted(ROOT.glob("burnish/**/[a-z]*.py"))]
    modules = [".".join(path.with_suffix("").parts) for path in paths]
    core = [name for name in modules if not name.startswith(NEED_AN_EXTRA)]
    assert "pytest" in absent and "burnish.chat.session" in core

    command = [sys.executable, "-c", SCRIPT, " ".join(absent), " ".join(core)]
    done = subprocess.run(command, cwd=ROOT, capture_output=True, text=True, check=False)
    assert done.returncode == 0, done.stderr


def test_whatever_is_imported_is_declared():
    project = tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]
    extras = [
        each
        for name, extra in project["optional-dependencies"].items()
        if name != "dev"
        for each in extra
    ]
    declared = {
        canonicalize_name(Requirement(each).name) for each in project["dependencies"] + extras
    }
    imported = set()
    for path in ROOT.glob("burnish/**/*.py"):
        for node in ast.walk(ast.parse(path.read_text())):
            if isinstance(node, ast.Import | ast.ImportFrom):
                names = [getattr(node, "module", None) or each.name for each in node.names]
                imported |= {name.partition(".")[0] for name in names}
    foreign, owners = imported - sys.stdlib_module_names - {"burnish"}, packages_distributions()
    assert "langchain_core" in foreign
    assert [p for p in foreign if declared.isdisjoint(map(canonicalize_name, owners[p]))] == []
