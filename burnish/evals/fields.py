"""The fields of a schema, each with the way that it is compared."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass, fields, replace
from difflib import get_close_matches
from functools import cached_property
from typing import Any

from burnish.errors import InputError
from burnish.evals.base import check_amount
from burnish.evals.json_values import json_type
from burnish.evals.schemas import Schema, resolved

# The first is the default. A union has none, and "any" goes by the type of the expected value.
METHODS = {
    "string": ("similarity", "exact", "contains", "judge"),
    "enum": ("exact", "judge"),
    "boolean": ("exact", "judge"),
    "integer": ("exact", "judge"),
    "null": ("exact",),
    "number": ("tolerance", "exact", "judge"),
    "object": ("fields",),
    "array": ("array_similarity", "array_exact", "array_judge"),
    "union": ("judge",),
    "any": ("by_type", "exact", "judge"),
}


@dataclass(frozen=True)
class Override:
    method: str | None = None
    weight: float = 1.0
    include: bool = True
    judge_instructions: str = ""
    tolerance: float = 1e-6


def read_overrides(given: Mapping[str, Any], prefix: str = "") -> dict[str, Override]:
    """Overrides by dotted path. Nested tables will do, which is how TOML reads a dotted key."""
    known = [field.name for field in fields(Override)]
    overrides: dict[str, Override] = {}
    for key, entry in given.items():
        path = f"{prefix}{key}".replace("[].", ".")
        entry = {"method": entry} if isinstance(entry, str) else entry
        if not isinstance(entry, Mapping):
            raise InputError(f"The field '{path}' is set to {entry!r}; give a method or a table.")
        inner = {k: v for k, v in entry.items() if isinstance(v, Mapping)}
        own = {k: v for k, v in entry.items() if k not in inner}
        if unknown := [name for name in own if name not in known]:
            raise InputError(
                f"The field '{path}' has no setting '{unknown[0]}'. It takes {', '.join(known)}."
            )
        overrides |= {path: _checked(Override(**own), path)} | read_overrides(inner, f"{path}.")
    return overrides


def _checked(override: Override, path: str) -> Override:
    check_amount(override.weight, f"The weight of the field '{path}'")
    check_amount(override.tolerance, f"The tolerance of the field '{path}'")
    if not isinstance(override.include, bool):
        raise InputError(
            f"The field '{path}' has include={override.include!r}; give true or false."
        )
    return override


@dataclass(frozen=True)
class Field:
    """One place in a schema. Inner fields are made on demand, as a schema may refer to itself.

    An array's items have the path `tags[]`, and their fields `lines.price`.
    """

    path: str
    source: Any
    root: Schema
    overrides: Mapping[str, Override]
    strings: str

    @cached_property
    def schema(self) -> Schema:
        return resolved(self.source, self.root)

    @cached_property
    def type(self) -> str:
        return str(self.schema["type"])

    @cached_property
    def override(self) -> Override:
        return self.overrides.get(self.path) or Override()

    @cached_property
    def method(self) -> str:
        usual = self.strings if self.type == "string" else METHODS[self.type][0]
        return self.override.method or ("exact" if self.type == "union" else usual)

    @property
    def counts(self) -> bool:
        return self.override.include and self.override.weight > 0

    @property
    def name(self) -> str:
        return self.path or "(whole)"

    @cached_property
    def properties(self) -> dict[str, "Field"]:
        listed = dict.fromkeys(self.schema["required"], True) | self.schema["properties"]
        return {key: self._inner(key, source) for key, source in listed.items()}

    @cached_property
    def item(self) -> "Field":
        return replace(self, path=f"{self.path}[]", source=self.schema.get("items"))

    def members(self, *values: Mapping[str, Any]) -> dict[str, "Field"]:
        """An object's fields that count. Where the schema leaves its keys open, the values' own."""
        others = self.schema.get("additionalProperties")
        found = self.properties
        if isinstance(others, dict) or not self.schema["properties"]:
            keys = sorted({key for value in values for key in value})
            found = {key: self._inner(key, others) for key in keys} | found
        return {key: field for key, field in found.items() if field.counts}

    def fitted_to(self, value: Any) -> "Field":
        """This field, with the value's type if the schema states none."""
        if self.method != "by_type":
            return self
        overrides = {**self.overrides, self.path: replace(self.override, method=None)}
        return replace(self, source={"type": json_type(value)}, overrides=overrides)

    def _inner(self, key: str, source: Any) -> "Field":
        stem = self.path.replace("[]", "")
        return replace(self, path=f"{stem}.{key}" if stem else key, source=source)

    def inner_fields(self) -> list["Field"]:
        return [self.item] if self.type == "array" else list(self.properties.values())

    def compared(self, above: tuple[Any, ...] = ()) -> Iterator["Field"]:
        """This field and those inside it that count, going once round a recursive schema."""
        if not self.counts:
            return
        yield self
        if self.method in ("fields", "array_similarity") and not any(
            self.source is a for a in above
        ):
            for field in self.inner_fields():
                yield from field.compared((*above, self.source))

    def check(self) -> None:
        """Refuses overrides that name no field, and methods that do not fit a field that counts."""
        for path in self.overrides:
            self._check_path(path)
        for field in self.compared():
            if field.method not in (fitting := METHODS[field.type]):
                what = "mixes types" if field.type == "union" else f"has the type {field.type}"
                asked = f", which '{field.method}' does not fit" if field.override.method else ""
                raise InputError(
                    f"The field '{field.name}' {what}{asked}. Set its method to "
                    f"{' or '.join(fitting)}, or leave it out with include = false."
                )

    def _check_path(self, path: str) -> None:
        if path == self.path or not self.counts or self.type in ("any", "union"):
            return None
        inner = self.inner_fields()
        on_the_way = [
            field
            for field in inner
            if (path.startswith(self.path) if self.type == "array" else _leads_to(field.path, path))
        ]
        if on_the_way:
            return max(on_the_way, key=lambda field: len(field.path))._check_path(path)
        if self.type == "object" and not inner:
            return None
        names = [field.path for field in inner] or [self.name]
        near = get_close_matches(path, names, n=1) or names
        raise InputError(f"The schema has no field '{path}'; try {', '.join(map(repr, near))}.")


def _leads_to(start: str, path: str) -> bool:
    return path == start or path.startswith((f"{start}.", f"{start}["))
