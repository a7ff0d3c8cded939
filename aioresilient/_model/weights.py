"""Keeping one copy of a model that a repository holds in several formats.

When in doubt, a file is kept: a spare file costs time, but a missing one breaks the model.
"""

import re
from collections import defaultdict
from collections.abc import Sequence

from aioresilient._model.entry import Entry
from aioresilient._model.paths import quoted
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
"""In order of preference, for a component that lacks the format that was asked for."""

_ALIASES = {"bin": "pytorch", "pt": "pytorch", "torch": "pytorch", "tf": "tensorflow"}
_BY_EXTENSION = {
    "safetensors": "safetensors",
    "bin": "pytorch",
    "pt": "pytorch",
    "pth": "pytorch",
    "ckpt": "pytorch",
    "gguf": "gguf",
    "onnx": "onnx",
    "onnx_data": "onnx",
    "ort": "onnx",
    "mlmodel": "coreml",
    "h5": "tensorflow",
    "keras": "tensorflow",
    "tflite": "tflite",
    "msgpack": "flax",
    "ot": "rust",
}
_SELF_CONTAINED = ("gguf", "onnx", "openvino", "coreml", "tflite")
"""An export holds the whole network, and cannot load a component in another format."""
_EXPORT_FOLDERS = {*_SELF_CONTAINED, "original"}
"""Folders for another copy of the model. `original` has the author's own checkpoint."""
_MAIN_NAME = re.compile(r"(?:(?:diffusion_|open_clip_)?(?:pytorch_|tf_|flax_|rust_)?model)\b")
_COPY_NAME = re.compile(r"model|consolidated|weights|checkpoint")
_NOT_WEIGHTS = re.compile(r"training_args|tokenizer|vocab|scheduler|rng_state|optimizer|scaler")


def keep_format(entries: Sequence[Entry], weights: str, what: str) -> list[Entry]:
    """The weights in one format, and everything that is not a copy of them in another."""
    wanted = weights.strip().lower().removeprefix(".")
    wanted = _ALIASES.get(wanted, wanted)
    if wanted not in WEIGHT_FORMATS:
        known = ", ".join(WEIGHT_FORMATS)
        raise ManifestError(f"{quoted(weights)} is not a format of weights; use one of {known}")
    paths = {entry.path for entry in entries}
    formats = {path: kind for path in paths if (kind := _format_of(path, paths))}
    if wanted not in formats.values():
        present = ", ".join(kind for kind in WEIGHT_FORMATS if kind in formats.values())
        advice = f"choose one of {present}" if present else "none of them holds weights"
        raise NotFoundError(f"{what} has no {wanted} weights among the chosen files; {advice}")
    copies = _copies(paths, formats, wanted)
    return [entry for entry in entries if entry.path not in copies]


def _format_of(path: str, paths: set[str]) -> str | None:
    """The format of a file of weights, or of the index of its shards."""
    if ".mlpackage/" in path or ".mlmodelc/" in path:
        return "coreml"
    name = path.rpartition("/")[2].lower()
    if _NOT_WEIGHTS.match(name) and "openvino" not in name:
        return None
    if ".onnx.data" in name or ".onnx_data" in name:
        return "onnx"
    if name == "saved_model.pb" or re.search(r"\.ckpt\.(index|meta|data-)|^variables\.", name):
        return "tensorflow"
    stem, dot, extension = path.rpartition(".")
    if extension in ("bin", "xml") and {f"{stem}.bin", f"{stem}.xml"} <= paths:
        return "openvino"
    if extension == "json":  # model.safetensors.index.json, or ...index.fp16.json
        _, dot, extension = name.rpartition(".index.")[0].rpartition(".")
    return _BY_EXTENSION.get(extension.lower()) if dot else None


def _copies(paths: set[str], formats: dict[str, str], wanted: str) -> set[str]:
    """The files that repeat what the wanted format holds."""
    exported = {path: folder for path in paths if (folder := _export_folder(path))}
    homes = {exported.get(path) for path, kind in formats.items() if kind == wanted}
    if None in homes:
        homes = {home for home in homes if home and not home.endswith("original")}
    spare = {exported[path] for path in formats if path in exported} - homes
    copies = {path for path, folder in exported.items() if folder in spare}
    components: dict[str, dict[str, str]] = defaultdict(dict)
    for path in formats.keys() - copies:
        components[path.rpartition("/")[0]][path] = formats[path]
    for folder, files in components.items():
        copies |= _copies_in_component(files, wanted, top=not folder)
    return copies


def _export_folder(path: str) -> str | None:
    parts = path.split("/")[:-1]
    for depth, part in enumerate(parts, 1):
        if part.lower() in _EXPORT_FOLDERS:
            return "/".join(parts[:depth])
    return None


def _copies_in_component(files: dict[str, str], wanted: str, *, top: bool) -> set[str]:
    """Choose among the weights of one folder: the model, or one part of a pipeline."""
    present = set(files.values())
    if wanted in _SELF_CONTAINED:
        return {path for path, kind in files.items() if kind != wanted}
    best = wanted if wanted in present else min(present, key=WEIGHT_FORMATS.index)
    if best in _SELF_CONTAINED and not top and any(".ml" in path for path in files):
        return set(files)
    names = {path: path.rpartition("/")[2].lower() for path in files}
    kept = {path for path, kind in files.items() if kind == best}
    stems = {names[path].partition(".")[0] for path in kept}
    # A pickle under a name of its own, such as sparse_linear.pt, is an extra head and not a copy.
    has_main = any(_COPY_NAME.search(names[path]) for path in kept)
    kept |= {
        path
        for path, kind in files.items()
        if kind in ("safetensors", "pytorch")
        and names[path].partition(".")[0] not in stems
        and not (has_main and _COPY_NAME.search(names[path]))
    }
    if any(_MAIN_NAME.match(names[path]) for path in kept):  # Mistral ships its own layout too.
        kept = {path for path in kept if not names[path].startswith("consolidated")}
    return files.keys() - kept
