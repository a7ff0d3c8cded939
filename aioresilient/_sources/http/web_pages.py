"""Telling a web page, such as a login form or a share link's preview, from the file asked for."""

import re
from collections.abc import Mapping

from aioresilient._model.paths import quoted

SAMPLE = 16 << 10
"""Bytes from the start of a reply, in which to look for markup and a title."""

_PAGE_TYPES = ("text/html", "application/xhtml+xml")
_PAGE_NAME = re.compile(r"\.[sx]?html?$", re.IGNORECASE)
# A list, since the end of a page's name can be anything: Node.js, 1706.03762, example.com.
_FILE_NAME = re.compile(
    r"""\.(
        safetensors|sft|pt2?|pth|pte|bin|ckpt|gguf|ggml|onnx|onnx_data|ort|h5|hdf5?|h5ad|keras|pb
        |tflite|msgpack|ot|nemo|mlmodel|pdparams|engine|plan|model|spm|tiktoken|weights|distcp
        |pkl|pickle|joblib|np[yz]|mat|nc|fits|nii|dcm|faiss|index|cubin|fatbin|ptx
        |parquet|arrow|feather|orc|avro|tfrecords?|mds|db|sqlite3?|duckdb|dat
        |jsonl?|ndjson|ipynb|[ct]sv|ya?ml|toml|txt|py|sh
        |zip|tar|t?gz|bz2|t?xz|zstd?|lz4|7z|rar|whl|conda|jar|deb|rpm|apk
        |iso|img|qcow2|sif|dmg|pkg|exe|msi|so|dll|dylib|wasm
        |pdf|docx|xlsx?|pptx|png|jpe?g|gif|webp|tiff?|wav|flac|mp[34]|ogg|opus|mkv|webm|avi|mov
    )([.-](part)?[-0-9of]+)?$""",
    re.IGNORECASE | re.VERBOSE,
)
_MARKUP = re.compile(
    rb"(?i)\A(?:\xef\xbb\xbf)?\s*<(?:!--|[!?]?[a-z][a-z0-9]*[\s/>])|<(?:html|title)[\s>]"
)
_TITLE = re.compile(rb"(?i)<title[^>]{0,200}>([^<]+)")


def names_no_page(source_name: str, saved_name: str) -> bool:
    """Whether the names say that a web page cannot be what is wanted."""
    if _PAGE_NAME.search(saved_name):
        return False
    return any(map(_FILE_NAME.search, (source_name, saved_name)))


def is_labelled_page(headers: Mapping[str, str]) -> bool:
    return headers.get("content-type", "").lower().startswith(_PAGE_TYPES)


def is_markup(start: bytes) -> bool:
    """The label alone proves nothing: many scripts put it on whatever they send."""
    return b"\0" not in start and start[:1] not in (b"{", b"[") and bool(_MARKUP.search(start))


def titled(start: bytes) -> str:
    """The words " titled 'Sign in'", or none for a page without a title."""
    from html import unescape

    match = _TITLE.search(start)
    title = " ".join(unescape(match[1].decode(errors="replace")).split()) if match else ""
    return f" titled {quoted(title, 80)}" if title else ""
