"""The strings and f-strings in the user's own source, which show where a prompt's data goes."""

import ast
import os
import re
import sys
import sysconfig
from collections.abc import Iterator, Mapping
from functools import cached_property, lru_cache
from inspect import cleandoc
from pathlib import Path
from textwrap import dedent
from types import ModuleType

from burnish.programs.app.templates import Template, Values

_SHORTEST = 8
_MOST_FILES = 500


class Sources:
    def fitting(self, text: str, known: set[str]) -> tuple[Template, Values] | None:
        """The string or f-string that explains most of the text, and what was put into it."""
        for template in self._templates:
            if splits := template.splits(text, known):
                return template, splits[0]
        return None

    @cached_property
    def _templates(self) -> list[Template]:
        found: set[Template] = set()
        for module, file in list(_own_modules())[-_MOST_FILES:]:
            found.update(_written_in(file, file.stat().st_mtime_ns))
            found.update(_held_by(module))
        usable = (each for each in found if each.size >= _SHORTEST and each.words)
        return sorted(usable, key=lambda each: (-each.size, len(each.variables), each.text))


def _own_modules() -> Iterator[tuple[ModuleType, Path]]:
    others = (sysconfig.get_path("stdlib"), f"{Path(__file__).parents[2]}{os.sep}")
    for module in list(sys.modules.values()):
        name = vars(module).get("__file__") if isinstance(module, ModuleType) else None
        if not isinstance(name, str) or name.startswith(others) or "-packages" in name:
            continue
        if name.endswith(".py") and Path(name).is_file():
            yield module, Path(name)


def _held_by(module: ModuleType) -> Iterator[Template]:
    """Its constants, some of which may have been read from files."""
    for name, value in list(vars(module).items()):
        for text in list(value.values()) if type(value) is dict else [value]:
            if isinstance(text, str) and not name.startswith("__"):
                yield from (Template(text), Template.from_format(text))


@lru_cache(_MOST_FILES)
def _written_in(file: Path, changed: int) -> tuple[Template, ...]:
    try:
        tree = ast.parse(file.read_bytes())
    except (OSError, SyntaxError, ValueError):
        return ()
    found: list[Template] = []
    for node in ast.walk(tree):
        if isinstance(node, ast.Constant) and isinstance(node.value, str):
            found += [Template(node.value), Template.from_format(node.value)]
        elif isinstance(node, ast.JoinedStr | ast.BinOp):
            found.append(_template_of(node))
    return tuple(form for template in found for form in _tidied(template))


def _tidied(template: Template) -> set[Template]:
    """The template, and what the usual ways to trim a triple-quoted string make of it."""
    texts = {text := template.text, text.strip()}
    if "\n" in text:
        texts |= {dedent(text), dedent(text).strip(), cleandoc(text)}
    return {Template(each, template.variables) for each in texts}


def _template_of(node: ast.expr) -> Template:
    text, names = "", dict[str, str]()
    for part in _parts(node):
        if isinstance(part, ast.Constant) and isinstance(part.value, str):
            text += part.value
        else:
            name = names.setdefault(ast.dump(part), _free_name(part, names))
            text += f"{{{name}}}"
    return Template(text, tuple(names.values()))


def _parts(node: ast.expr) -> list[ast.expr]:
    if isinstance(node, ast.BinOp) and isinstance(node.op, ast.Add):
        return [*_parts(node.left), *_parts(node.right)]
    return node.values if isinstance(node, ast.JoinedStr) else [node]


def _free_name(part: ast.expr, taken: Mapping[str, str]) -> str:
    name = _name_of(part.value if isinstance(part, ast.FormattedValue) else part)
    name = re.sub(r"\W", "_", name) or "value"
    return name if name not in taken.values() else f"{name}_{len(taken) + 1}"


def _name_of(node: ast.expr) -> str:
    """`state["docs"]`, `state.docs`, `format(docs)` and `docs.upper()` are all "docs"."""
    match node:
        case (
            ast.Name(name) | ast.Attribute(attr=name) | ast.Subscript(slice=ast.Constant(str(name)))
        ):
            return name
        case ast.Call(ast.Attribute(attr="get"), [ast.Constant(str(name)), *_]):
            return name
        case ast.Call(args=[first, *_]) if not isinstance(first, ast.Constant):
            return _name_of(first)
        case ast.Call(ast.Attribute(inner)) | ast.Call(inner) | ast.Subscript(inner):
            return _name_of(inner)
        case ast.GeneratorExp(generators=[loop, *_]) | ast.ListComp(generators=[loop, *_]):
            return _name_of(loop.iter)
    return ""
