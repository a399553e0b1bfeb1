"""Finding an app by name, and looking over its graph."""

import inspect
import traceback
from collections.abc import Iterator
from importlib import import_module
from operator import attrgetter
from pathlib import Path
from typing import Any, NamedTuple

from langchain_core.runnables import Runnable, RunnableLambda
from langgraph.graph import StateGraph
from langgraph.pregel import Pregel

from burnish.core.paths import look_for_modules_in, user_path
from burnish.errors import InputError
from burnish.models.secrets import redact
from burnish.programs.app.sites import listed

Chain = Runnable[Any, Any]


def load(target: str) -> Chain:
    """`module:attr` or `path/to/file.py:attr`, from the working folder."""
    where, _, attribute = target.rpartition(":")
    if not where or not attribute:
        raise InputError(f"The app '{target}' is not MODULE:ATTR; write it like my_app:graph.")
    module = _imported(where)
    try:
        return runnable_from(attrgetter(attribute)(module), target)
    except AttributeError:
        found = [name for name, value in vars(module).items() if isinstance(value, Runnable)]
        hint = f"Its Runnables are {listed(found)}." if found else "It holds no Runnable."
        raise InputError(f"{where} has no '{attribute}'. {hint}") from None


def _imported(where: str) -> Any:
    folder, name = Path.cwd(), where
    if where.endswith(".py"):
        file = user_path(where).resolve()
        inside = file.is_relative_to(folder) and (file.parent / "__init__.py").exists()
        folder = folder if inside else file.parent
        name = ".".join(file.relative_to(folder).with_suffix("").parts)
    look_for_modules_in(folder)
    try:
        return import_module(name)
    except (Exception, SystemExit) as error:
        if isinstance(error, ModuleNotFoundError) and f"{name}.".startswith(f"{error.name}."):
            raise InputError(
                f"There is no module '{name}' in {folder}. Run burnish from the app's folder."
            ) from None
        raise InputError(f"Importing {where} failed{_explained(error, folder)}") from None


def _explained(error: BaseException, folder: Path) -> str:
    frames = traceback.extract_tb(error.__traceback__)
    own = [
        f for f in frames if f.filename.startswith(str(folder)) and "-packages" not in f.filename
    ]
    line = f" at {Path(own[-1].filename).name}, line {own[-1].lineno}" if own else ""
    return redact(f"{line}: {type(error).__name__}: {error}")


def runnable_from(app: Any, name: str = "The app") -> Chain:
    """A Runnable, from that, an uncompiled graph, a function that makes one, or any function."""
    if inspect.isfunction(app) and not _needs_arguments(app):
        try:
            app = app()
        except Exception as error:
            raise InputError(f"Calling {name} failed{_explained(error, Path.cwd())}") from None
    if isinstance(app, StateGraph):
        return app.compile()
    if isinstance(app, Runnable):
        return app
    if inspect.isfunction(app):
        return RunnableLambda(app)
    raise InputError(
        f"{name} is a {type(app).__name__}; give a compiled graph, another Runnable or a function."
    )


def _needs_arguments(function: Any) -> bool:
    parameters = inspect.signature(function).parameters.values()
    return any(each.default is each.empty for each in parameters)


class Node(NamedTuple):
    """`certain` is False in a graph that a node's function mentions, and may never invoke."""

    path: str
    cached: bool
    certain: bool


def nodes_of(app: Any, above: Node | None = None, *, cache: bool = False) -> Iterator[Node]:
    if not isinstance(app, Pregel):
        return
    cache |= app.cache is not None
    for name, node in app.nodes.items():
        if name.startswith("__"):
            continue
        path = f"{above.path}/{name}" if above else name
        found = Node(path, cache and node.cache_policy is not None, not above or above.certain)
        yield found
        for inner in node.subgraphs:
            certain = found.certain and node.bound is inner
            yield from nodes_of(inner, found._replace(certain=certain), cache=cache)
