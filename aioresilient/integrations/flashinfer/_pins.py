"""The checksum lists that the installed FlashInfer pins, read without importing it.

Importing it takes torch and CUDA's packages, and seconds. An image's build should need neither.
"""

import ast
import dataclasses
import importlib.util
import platform
import posixpath
from pathlib import Path
from typing import Any

from aioresilient.errors import ManifestError, NotFoundError

_CLASSES = ("ArtifactPath", "CheckSumHash")


def pinned_lists() -> dict[str, str]:
    """The SHA-256 of each `checksums.txt` for this CPU, by its path in the repository."""
    spec = importlib.util.find_spec("flashinfer")
    if spec is None or spec.origin is None:
        raise NotFoundError(
            "FlashInfer, which says what kernels it needs, is not installed here; "
            "run: pip install flashinfer-python"
        )
    source = Path(spec.origin).with_name("artifacts.py")
    try:
        pins = _evaluate(source)
    except Exception as error:
        raise ManifestError(
            f"{source} does not pin its checksum lists as FlashInfer 0.7 does ({error!r}); "
            "use 'flashinfer download-cubin' with this version"
        ) from error
    other_cpu = "x86_64" if platform.machine() in ("aarch64", "arm64") else "aarch64"
    return {path: sha256 for path, sha256 in pins.items() if other_cpu not in path.split("/")}


def _evaluate(source: Path) -> dict[str, str]:
    """Run the two classes that hold the pins, and nothing else of their module."""
    module = ast.parse(source.read_bytes(), source)
    module.body = [
        node for node in module.body if isinstance(node, ast.ClassDef) and node.name in _CLASSES
    ]
    names: dict[str, Any] = {"dataclass": dataclasses.dataclass, "safe_urljoin": posixpath.join}
    exec(compile(module, source, "exec"), names)
    return dict(names["CheckSumHash"].map_checksums)
