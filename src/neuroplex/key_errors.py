"""Says what is wrong with the keys of a TOML file in the file's own terms, for any model of it."""

import difflib
from collections.abc import Iterator
from typing import Any, get_args

from pydantic import BaseModel, ValidationError

Location = tuple[str | int, ...]

_WANTED = {
    "string_type": "text in quotes",
    "list_type": "a list in [ ]",
    "model_type": "a table",
    "dict_type": "a table",
    "bool_type": "true or false",
    "bool_parsing": "true or false",
    "int_type": "a whole number",
    "int_parsing": "a whole number",
    "int_from_float": "a whole number",
    "float_type": "a number",
    "float_parsing": "a number",
}


def describe_errors(error: ValidationError, model: type[BaseModel], data: dict[str, Any]) -> list[str]:
    """One sentence for each key of `data` that `model` refused."""
    problems = []
    wanted: dict[Location, tuple[object, list[str]]] = {}
    for entry in error.errors():
        location, kind = _in_data(entry["loc"], data), entry["type"]
        if kind == "extra_forbidden":
            problems.append(f"{describe_key(location)} is not a known key. {_suggestion(model, location)}")
        elif kind == "missing":
            problems.append(f"{describe_key((*location, entry['loc'][-1]))} is missing. Add it.")
        elif kind == "value_error":
            problems.append(f"{describe_key(location)} {entry['ctx']['error']}")
        else:
            # A key that may have several types fails once for each.
            message = entry["msg"].removeprefix("Input should be ")
            wanted.setdefault(location, (entry["input"], []))[1].append(_WANTED.get(kind, message))
    for location, (value, options) in wanted.items():
        if any(other != location and other[: len(location)] == location for other in wanted):
            continue
        if isinstance(value, dict) and len(location) == 1 and options == [_WANTED["list_type"]]:
            problems.append(f"[{location[0]}] needs double brackets: write [[{location[0]}]].")
            continue
        near_misses = [option for option in options if option not in _WANTED.values()]
        listing = " or ".join(dict.fromkeys(near_misses or options))
        problems.append(f"{describe_key(location)} is {value!r:.80}, but must be {listing}.")
    return problems


def describe_key(location: Location) -> str:
    """Such as "`markers`, entry 2, of [[cycles]] number 3"."""
    table, rest = "", location
    if len(location) > 2 and isinstance(location[1], int):
        table, rest = f" of [[{location[0]}]] number {location[1] + 1}", location[2:]
    elif len(location) > 1 and isinstance(location[1], str):
        table, rest = f" in [{location[0]}]", location[1:]
    key = ".".join(part for part in rest if isinstance(part, str))
    entries = "".join(f" (entry {part + 1})" for part in rest if isinstance(part, int))
    return f"`{key}`{entries}{table}"


def strings_in(data: Any, location: Location = ()) -> Iterator[tuple[Location, str]]:
    if isinstance(data, str):
        yield location, data
    elif isinstance(data, dict | list):
        for key, value in data.items() if isinstance(data, dict) else enumerate(data):
            yield from strings_in(value, (*location, key))


def _in_data(location: Location, data: Any) -> Location:
    """Pydantic's location without the steps that the file does not have, such as the members of a union."""
    steps = []
    for part in location:
        if (isinstance(data, dict) and part in data) or (isinstance(data, list) and isinstance(part, int)):
            steps.append(part)
            data = data[part]  # type: ignore[index]
    return tuple(steps)


def _suggestion(model: type[BaseModel], location: Location) -> str:
    *parents, key = (part for part in location if isinstance(part, str))
    models = [model]
    for parent in parents:
        models = [inner for outer in models if parent in outer.model_fields for inner in _models_at(outer, parent)]
    known = [name for each in models for name in _keys(each)]
    if parents and key in _keys(model):
        return "It belongs at the top of the file, above the first [table]."
    if close := difflib.get_close_matches(key.casefold(), known, n=1) or [k for k in known if k.startswith(key)]:
        return f"Did you mean `{close[0]}`?"
    homes = [name for name in model.model_fields if any(key in inner.model_fields for inner in _models_at(model, name))]
    return f"It belongs under `{homes[0]}`." if homes else f"The keys here are {', '.join(known)}."


def _keys(model: type[BaseModel]) -> list[str]:
    return [name for name, field in model.model_fields.items() if not field.exclude]


def _models_at(model: type[BaseModel], key: str) -> list[type[BaseModel]]:
    found, annotations = [], [model.model_fields[key].annotation]
    while annotations:
        annotation = annotations.pop()
        if isinstance(annotation, type) and issubclass(annotation, BaseModel):
            found.append(annotation)
        annotations += get_args(annotation)
    return found
