"""Telling a web page, such as a login form, or a Git LFS pointer from the file asked for."""

import re
from collections.abc import Mapping

from aioresilient._model.paths import quoted

SAMPLE = 16 << 10
"""Bytes from the start of a reply, in which to look for markup and a title."""

_PAGE_TYPES = ("text/html", "application/xhtml+xml")
_PAGE_NAME = r"(?i)\.[sx]?html?$"
# A list, since the end of a page's name can be anything: Node.js, 1706.03762, example.com.
_WEIGHTS = """
    safetensors|sft|pt2?|pth|pte|th|torchscript|bin|ckpt|data-[0-9]+-of|gguf|ggml|llamafile|onnx
    |onnx_data|ort|h5|hdf5?|keras|pb|tflite|msgpack|ot|nemo|mlmodel|pdparams|caffemodel|distcp
"""
_WEIGHTS_NAME = rf"(?ix)\.({_WEIGHTS})(-[0-9]+)?$"
_FILE_NAME = rf"""(?ix)\.(
        {_WEIGHTS}|h5ad|engine|plan|model|mar|params|spm|tiktoken|weights
        |pkl|pickle|joblib|np[yz]|mat|nc|fits|nii|dcm|faiss|index|cubin|fatbin|ptx
        |parquet|arrow|feather|orc|avro|tfrecords?|mds|db|sqlite3?|duckdb|dat
        |jsonl?|ndjson|ipynb|[ct]sv|ya?ml|toml|txt|py|sh
        |zip|tar|t?gz|bz2|t?xz|zstd?|lz4|7z|rar|whl|conda|jar|deb|rpm|apk
        |iso|img|qcow2|sif|dmg|pkg|exe|msi|so|dll|dylib|wasm
        |pdf|docx|xlsx?|pptx|png|jpe?g|gif|webp|tiff?|wav|flac|mp[34]|ogg|opus|mkv|webm|avi|mov
    )([.-](part)?[-0-9of]+)?$"""
_MARKUP = rb"(?i)\A(?:\xef\xbb\xbf)?\s*<(?:!--|[!?]?[a-z][a-z0-9]*[\s/>])|<(?:html|title)[\s>]"
_LFS_POINTER = b"version https://git-lfs.github.com/spec/"
_TITLE = rb"(?i)<title[^>]{0,200}>([^<]+)"


def is_labelled_text(headers: Mapping[str, str]) -> bool:
    return headers.get("content-type", "").lower().startswith((*_PAGE_TYPES, "text/plain"))


def belies_names(headers: Mapping[str, str], source_name: str, saved_name: str) -> bool:
    """Whether the names say that text with this label cannot be what is wanted."""
    if re.search(_PAGE_NAME, saved_name):
        return False
    is_page = headers["content-type"].lower().startswith(_PAGE_TYPES)
    pattern = _FILE_NAME if is_page else _WEIGHTS_NAME
    return any(re.search(pattern, name) for name in (source_name, saved_name))


def stand_in(start: bytes) -> str | None:
    """What these first bytes belong to, if it is not a file of its own."""
    if start.startswith(_LFS_POINTER):
        return "a Git LFS pointer"
    return f"a web page{titled(start)}" if _is_markup(start) else None


def _is_markup(start: bytes) -> bool:
    """The label alone proves nothing: many scripts put it on whatever they send."""
    return b"\0" not in start and start[:1] not in (b"{", b"[") and bool(re.search(_MARKUP, start))


def titled(start: bytes) -> str:
    """The words " titled 'Sign in'", or none for a page without a title."""
    from html import unescape

    match = re.search(_TITLE, start)
    title = " ".join(unescape(match[1].decode(errors="replace")).split()) if match else ""
    return f" titled {quoted(title, 80)}" if title else ""
