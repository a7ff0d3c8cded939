"""A job's config as plain data, which YAML and JSON both hold and which is the same each start."""

import argparse
import dataclasses
import enum
import functools
import inspect
import os
from collections.abc import Mapping, Sequence, Set
from typing import Any

from aioresilient._imports import imported

MAX_DEPTH = 100


def plain_config(config: object) -> dict[str, Any]:
    plain = {} if config is None else _plain(config, 0)
    if not isinstance(plain, dict):
        raise TypeError(
            "config must be a dict, a dataclass, an attrs object or an OmegaConf, "
            f"not a {type(config).__name__}."
        )
    return plain


def _plain(value: Any, depth: int) -> Any:
    if depth > MAX_DEPTH:
        raise ValueError(f"The config contains itself, or is nested over {MAX_DEPTH} levels deep.")
    if value is None or type(value) in (bool, int, float, str):
        return value
    if (simpler := _unwrap(value)) is not value:
        return _plain(simpler, depth + 1)
    if isinstance(value, Mapping):
        return {str(_plain(key, depth + 1)): _plain(item, depth + 1) for key, item in value.items()}
    if isinstance(value, Set):
        return sorted((_plain(item, depth + 1) for item in value), key=str)
    if isinstance(value, Sequence) and not isinstance(value, bytes | bytearray):
        return [_plain(item, depth + 1) for item in value]
    text = str(value)
    # The default text holds an address, which differs at each start.
    return _dotted(type(value)) if text == object.__repr__(value) else text


def _unwrap(value: Any) -> Any:
    """What a known kind of object stands for, or else the object itself."""
    # Whatever binds as a method counts as a routine, as a `partial` does from Python 3.14 on.
    if (inspect.isclass(value) or inspect.isroutine(value)) and hasattr(value, "__qualname__"):
        return _dotted(value)
    if isinstance(value, enum.Enum):
        return value.value
    if (omegaconf := imported("omegaconf")) and omegaconf.OmegaConf.is_config(value):
        return omegaconf.OmegaConf.to_container(value, resolve=True)
    if dataclasses.is_dataclass(value):
        return _fields(value, dataclasses.fields(value))
    if hasattr(type(value), "__attrs_attrs__"):
        return _fields(value, type(value).__attrs_attrs__)
    if isinstance(value, argparse.Namespace):
        return vars(value)
    if isinstance(value, functools.partial):
        return {"function": value.func, "args": value.args, "keywords": value.keywords}
    if isinstance(value, os.PathLike):
        return os.fsdecode(value)
    if hasattr(type(value), "tolist"):  # NumPy's and PyTorch's numbers and arrays.
        return value.tolist()
    if isinstance(value, str):
        return str.__str__(value)
    return next((kind(value) for kind in (int, float) if isinstance(value, kind)), value)


def _fields(value: object, fields: Sequence[Any]) -> dict[str, Any]:
    """Not `asdict`, which deep-copies every leaf, be it a model or an open file."""
    return {field.name: getattr(value, field.name, None) for field in fields}


def _dotted(named: Any) -> str:
    module = getattr(named, "__module__", None)
    return f"{module}.{named.__qualname__}" if module else str(named.__qualname__)
