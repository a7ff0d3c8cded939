"""Which weights a loader reads, where a folder holds several formats."""

import posixpath

_LOAD_ORDERS = (
    ("model.safetensors", "pytorch_model.bin"),
    ("adapter_model.safetensors", "adapter_model.bin"),
    ("diffusion_pytorch_model.safetensors", "diffusion_pytorch_model.bin"),
)
"""transformers, peft and diffusers load the first that is in a folder, whole or in shards."""


def preferred_weights(paths: set[str]) -> set[str]:
    """Other paths that a loader would read in place of the weights among `paths`."""
    preferred = set()
    for formats in _LOAD_ORDERS:
        order = tuple(name + index for name in formats for index in ("", ".index.json"))
        for folder in {posixpath.dirname(path) for path in paths if path.endswith(order)}:
            candidates = [posixpath.join(folder, name) for name in order]
            first = next((at for at, path in enumerate(candidates) if path in paths), 0)
            preferred.update(candidates[:first])
    return preferred
