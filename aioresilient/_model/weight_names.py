"""What the path of a file of weights says: its format, and which network it holds."""

import posixpath
import re

from aioresilient._model.record import record

TOKENIZER = re.compile(r"tokenizer|vocab|merges|spiece|sentencepiece")

_BY_EXTENSION = {
    "safetensors": "safetensors",
    "bin": "pytorch",
    "pt": "pytorch",
    "pth": "pytorch",
    "ckpt": "pytorch",
    "gguf": "gguf",
    "onnx": "onnx",
    "ort": "onnx",
    "mlmodel": "coreml",
    "h5": "tensorflow",
    "keras": "tensorflow",
    "pb": "tensorflow",
    "tflite": "tflite",
    "msgpack": "flax",
    "ot": "rust",
}
_EXPORT_FORMATS = ("gguf", "onnx", "openvino", "coreml", "tflite")
_EXPORT_FOLDERS = {*_EXPORT_FORMATS, "original"}

_NOT_WEIGHTS = re.compile(r"training_args|tokenizer|vocab|scheduler|rng_state|optimizer|scaler")
_INDEX = re.compile(r"(.+)\.(\w+)\.index(\.\w+)?\.json")
_COMPANIONS = {
    "onnx": re.compile(r"(.+)\.onnx[._]data(?:_\d+)?"),
    "tensorflow": re.compile(r"(.+)\.(?:ckpt\.(?:index|meta)|(?:ckpt\.)?data-\d+-of-\d+)"),
}
_CORE_ML_PACKAGE = re.compile(r"(.+?)\.(?:mlpackage|mlmodelc)/")
_SHARD = re.compile(r"-+\d+-of-\d+")
_FRAMEWORK = re.compile(r"(?:(?<=_)|^)(?:pytorch|tf|flax|rust)_(?=model(?![a-z]))|^openvino_")
_PRECISION = re.compile(
    r"""(?:^|[-_.])
    (?: (?:b?f|fp|b?float|q?u?int|bnb)\d+ | \d+bits? | i?q\d(?:f16|(?:_(?:[01ksml]|xx?s|nl|xl))*)
      | o[1-4] | quantized | optimized | avx\d* | vnni | arm64 )
    (?=$|[-_.])""",
    re.VERBOSE,
)
_STANDARD = ("model", "diffusion_model")
_DECODER = re.compile(r"(?:decoder(?:_with_past)?|language)_model(?:_merged)?")
_OTHER_GRAPH = re.compile(r"encoder_model|(?:text|vision)_model|vision_encoder|embed_tokens")
"""With `_DECODER`, the graphs into which optimum splits one model."""
_GGUF_DEFAULTS = ("ggml-model", "unsloth")
"""What llama.cpp and Unsloth call the main model."""


@record(kw_only=True)
class WeightsFile:
    path: str
    format: str
    component: str
    """The folder that it is loaded for: `unet`, for both `unet/a.bin` and `onnx/unet/a.onnx`."""
    name: str
    """Without framework, shard and extension: `model.fp16`, for `pytorch_model.fp16.bin`."""
    network: str
    """`name` without its precision, and `model` for any known name of the main model."""
    complete: bool
    """False for an index, or for a graph such as an encoder's: neither replaces the model."""
    original: bool
    """The author's own checkpoint, which Llama and Mistral publish beside the converted one."""

    @property
    def export(self) -> bool:
        """It was converted for another runtime, often at several precisions."""
        return self.format in _EXPORT_FORMATS

    @property
    def standard(self) -> bool:
        """It has a name that transformers or diffusers looks for."""
        return self.name in _STANDARD and not self.original


def export_folder(path: str) -> str | None:
    """The folder for another copy of the model, such as `onnx`, that `path` is in."""
    parts = path.split("/")[:-1]
    for depth, part in enumerate(parts, 1):
        if part.lower() in _EXPORT_FOLDERS:
            return "/".join(parts[:depth])
    return None


def parse_weights_file(path: str, paths: set[str], model_name: str) -> WeightsFile | None:
    """None unless `path`, one of `paths`, holds weights or the index of their shards."""
    if (split := _split_format(path, paths)) is None:
        return None
    folder, stem, kind = split
    name = _FRAMEWORK.sub("", _SHARD.sub("", stem))
    network = _PRECISION.sub("", name).strip("-_.")
    exported = export_folder(path) or ""
    exported_as = posixpath.basename(exported).lower()
    consolidated = re.fullmatch(r"consolidated(?:\.\d+)?", network) is not None
    partial = (
        kind in ("onnx", "openvino")
        and _OTHER_GRAPH.fullmatch(network) is not None
        and (bool(exported) or network == "encoder_model")
    )
    named_after_model = kind in _EXPORT_FORMATS and _squeezed(network) == _squeezed(model_name)
    if consolidated or partial or named_after_model or _is_main_model(network, kind, exported_as):
        network = "model"
    if exported:
        # Sub-folders of these are ways to split or to run one model, not components.
        flat = consolidated or exported_as == "coreml"
        below = "" if flat else folder[len(exported) + 1 :]
        folder = posixpath.join(posixpath.dirname(exported), below).rstrip("/")
    return WeightsFile(
        path=path,
        format=kind,
        component=folder,
        name=name,
        network=network,
        complete=not partial and not path.endswith(".json"),
        original=consolidated or exported_as == "original",
    )


def _squeezed(name: str) -> str:
    """The same for `Llama-3.2-1B-GGUF` and `llama_3_2_1b`."""
    return re.sub(r"[\W_]", "", name.lower()).removesuffix("gguf")


def _is_main_model(network: str, kind: str, exported_as: str) -> bool:
    match kind:
        case _ if network in _STANDARD:
            return True
        case "onnx" | "openvino":
            return _DECODER.fullmatch(network) is not None
        case "gguf":
            return network in _GGUF_DEFAULTS
        case "tflite":  # Named after the sequence length.
            return network.isdecimal()
    return kind == exported_as == "coreml"


def _split_format(path: str, paths: set[str]) -> tuple[str, str, str] | None:
    """The folder, the lower-case name without its extension, and the format."""
    if package := _CORE_ML_PACKAGE.match(path):
        folder, name = posixpath.split(package[1])
        return folder, name.lower(), "coreml"
    folder, name = posixpath.split(path)
    name = name.lower()
    if _NOT_WEIGHTS.match(name):
        return None
    for kind, pattern in _COMPANIONS.items():
        if companion := pattern.fullmatch(name):
            return folder, companion[1], kind
    if index := _INDEX.fullmatch(name):  # model.safetensors.index.json, or ...index.fp16.json
        stem, extension = index[1] + (index[3] or ""), index[2]
    else:
        stem, _, extension = name.rpartition(".")
    base = path.rpartition(".")[0]
    if extension in ("bin", "xml") and {f"{base}.bin", f"{base}.xml"} <= paths:
        return folder, stem, "openvino"
    if not stem or extension not in _BY_EXTENSION or (extension == "pb" and stem != "saved_model"):
        return None
    return folder, stem, _BY_EXTENSION[extension]
