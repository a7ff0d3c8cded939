"""Keeping one copy of a model that a repository holds in several formats.

A file is dropped only if a file that is kept is its twin: the same weights, of the same component,
in another format. Names are all there is to go by, so in doubt a file is kept. A spare file costs
time, but a missing one breaks the model.
"""

import posixpath
from collections.abc import Sequence

from aioresilient._model.entry import Entry
from aioresilient._model.paths import quoted
from aioresilient._model.weight_names import (
    TOKENIZER,
    WeightsFile,
    export_folder,
    parse_weights_file,
)
from aioresilient.errors import ManifestError, NotFoundError

WEIGHT_FORMATS = (
    "safetensors",
    "pytorch",
    "gguf",
    "onnx",
    "openvino",
    "coreml",
    "tensorflow",
    "tflite",
    "flax",
    "rust",
)
_ALIASES = {"bin": "pytorch", "pt": "pytorch", "torch": "pytorch", "tf": "tensorflow"}
_FALLBACK = {"safetensors": "pytorch", "pytorch": "safetensors"}
"""transformers and diffusers load a component from whichever of the two it has."""


def keep_format(entries: Sequence[Entry], weights: str, what: str) -> list[Entry]:
    """The weights in one format, and everything that is not a copy of them in another."""
    wanted = weights.strip().lower().removeprefix(".")
    wanted = _ALIASES.get(wanted, wanted)
    if wanted not in WEIGHT_FORMATS:
        known = ", ".join(WEIGHT_FORMATS)
        raise ManifestError(f"{quoted(weights)} is not a format of weights; use one of {known}")
    paths = {entry.path for entry in entries}
    model_name = posixpath.basename(what).partition("@")[0]
    files = [file for path in paths if (file := parse_weights_file(path, paths, model_name))]
    formats = {file.format for file in files}
    if wanted not in formats:
        present = ", ".join(name for name in WEIGHT_FORMATS if name in formats)
        advice = f"choose one of {present}" if present else "none of them holds weights"
        raise NotFoundError(f"{what} has no {wanted} weights among the chosen files; {advice}")
    dropped = _twins(files, [file for file in files if file.format == wanted])
    fallbacks = [
        file
        for file in files
        if file.format == _FALLBACK.get(wanted) and file.standard and file.path not in dropped
    ]
    dropped |= _twins([file for file in files if file.format != wanted], fallbacks)
    dropped |= _rest_of_dropped_folders(paths, files, dropped)
    return [entry for entry in entries if entry.path not in dropped]


def _twins(files: list[WeightsFile], kept: list[WeightsFile]) -> set[str]:
    """The paths of the `files` whose weights are also in one of `kept`, all of one format."""
    kept = [file for file in kept if file.complete]
    exact = {(file.component, file.name) for file in kept if not file.original}
    networks = {(file.component, file.network) for file in kept if not file.original}
    exports = {(file.component, file.network) for file in kept if file.export}

    def has_twin(file: WeightsFile) -> bool:
        if file.original:
            return (file.component, file.network) in networks
        if file.format == kept[0].format:
            return False
        if file.export:
            return (file.component, file.network) in networks
        if (file.component, file.network) in exports:
            # A plain `model.bin` may be the external data of `model.onnx`.
            return not file.path.endswith(".bin") or "pytorch" in file.path
        return (file.component, file.name) in exact

    return {file.path for file in files if kept and has_twin(file)}


def _rest_of_dropped_folders(
    paths: set[str], files: list[WeightsFile], dropped: set[str]
) -> set[str]:
    """The configs of a folder such as `onnx/` go with the last of its weights."""
    folders = {export_folder(path) for path in dropped}
    folders -= {export_folder(file.path) for file in files if file.path not in dropped}

    def is_only_copy_of_tokenizer(path: str, folder: str) -> bool:
        name = posixpath.basename(path)
        beside = posixpath.join(posixpath.dirname(folder), name)
        return TOKENIZER.search(name) is not None and beside not in paths

    return {
        path
        for path in paths
        if (folder := export_folder(path))
        and folder in folders
        and not is_only_copy_of_tokenizer(path, folder)
    }
