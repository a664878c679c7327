"""From `--method` and `--set` to a method's settings, by the types of its dataclass."""

import ast
import dataclasses
import types
import typing
from collections.abc import Iterator, Mapping
from configparser import ConfigParser
from typing import Any, Literal


def choose(verb: str, name: str, changes: Mapping[str, str]) -> Any:
    """Return the settings of a verb's method, with the changes that `--set` gave as text."""
    from bayesmorph import methods

    settings = methods.resolve(verb, name)
    changes = {key.replace("-", "_"): text for key, text in changes.items()}
    known = list(_names(type(settings)))
    if unknown := [key for key in changes if key not in known]:
        offer = f"its settings are {', '.join(known)}" if known else "it has none"
        raise ValueError(f"the method {name} has no setting {unknown[0]!r}; {offer}")
    return _changed(settings, changes)


def _choices(hint: Any) -> tuple[Any, ...]:
    """Return the members of a union of types, or the one type."""
    return typing.get_args(hint) if typing.get_origin(hint) in (typing.Union, types.UnionType) else (hint,)


def _fields(kind: type) -> dict[str, Any]:
    hints = typing.get_type_hints(kind)
    return {field.name: hints[field.name] for field in dataclasses.fields(kind) if field.init}


def _nested(hint: Any) -> Any:
    """Return the dataclass among a field's types, or None."""
    return next(filter(dataclasses.is_dataclass, _choices(hint)), None)


def _names(kind: type) -> Iterator[str]:
    """Yield the name of every setting, with a dot before each nested one."""
    for name, hint in _fields(kind).items():
        inner = _nested(hint)
        if any(not dataclasses.is_dataclass(choice) for choice in _choices(hint)):
            yield name
        if inner:
            yield from (f"{name}.{rest}" for rest in _names(inner))


def _changed(settings: Any, changes: Mapping[str, str]) -> Any:
    """Return the settings with all changes made at once, since some are valid only together."""
    values = {}
    for name, hint in _fields(type(settings)).items():
        inner = {key.partition(".")[2]: text for key, text in changes.items() if key.startswith(f"{name}.")}
        if inner:
            current = getattr(settings, name)
            values[name] = _changed(current if dataclasses.is_dataclass(current) else _nested(hint)(), inner)
        elif name in changes:
            try:
                values[name] = _parse(changes[name], hint)
            except ValueError:
                raise ValueError(
                    f"the setting {name} takes {_described(hint)}, not {changes[name]!r}"
                ) from None
    return dataclasses.replace(settings, **values)


def _parse(text: str, hint: Any) -> Any:
    # Any text is a string, so that comes last.
    for choice in sorted(_choices(hint), key=lambda choice: choice is str):
        try:
            return _parse_as(text.strip(), choice)
        except (ValueError, KeyError, SyntaxError):
            continue
    raise ValueError(text)


def _parse_as(text: str, kind: Any) -> Any:
    origin = typing.get_origin(kind) or kind
    arguments = typing.get_args(kind)
    if origin is Literal:
        return {str(value).lower(): value for value in arguments}[text.lower()]
    if kind is types.NoneType:
        return {"none": None}[text.lower()]
    if kind is bool:
        return ConfigParser.BOOLEAN_STATES[text.lower()]
    if kind in (int, float, str):
        return kind(text)
    if origin is not tuple:
        raise ValueError(text)
    values = ast.literal_eval(text)  # such as 1,2 or (1,2),(3,4)
    items = list(map(str, values if isinstance(values, tuple | list) else [values]))
    hints = arguments[:1] * len(items) if ... in arguments else arguments
    return tuple(_parse(item, hint) for item, hint in zip(items, hints, strict=True))


def _described(hint: Any) -> str:
    """Return in words what a setting of that type takes."""
    words = {int: "a whole number", float: "a number", bool: "true or false", types.NoneType: "none"}
    described: list[str] = []
    for choice in _choices(hint):
        if typing.get_origin(choice) is Literal:
            described.extend(map(str, typing.get_args(choice)))
        elif typing.get_args(choice):
            described.append(f"{choice} (values between commas)")
        else:
            described.append(words.get(choice, str(choice)))
    return " or ".join(described)
