"""`weights=` drops a file only if it keeps its twin. See the sample file for its origin."""

from pathlib import Path

import pytest

from aioresilient._model.entry import Entry
from aioresilient._model.weights import keep_format


def dropped(paths, weights, name="org/name"):
    entries = [Entry(path=path, urls=(path,)) for path in paths]
    return set(paths) - {entry.path for entry in keep_format(entries, weights, name)}


def repositories():
    text = (Path(__file__).parent / "samples/repositories.txt").read_text()
    for block in text.split("\n\n")[1:]:
        title, *lines = block.splitlines()
        name, *formats = title.split()
        dropped_for = {}
        for line in lines:
            labels, _, paths = line.rpartition(":")
            dropped_for |= dict.fromkeys(paths.split(), labels.split(","))
        for weights in formats:
            copies = {path for path, labels in dropped_for.items() if weights in labels}
            yield pytest.param(name[1:-1], list(dropped_for), weights, copies, id=name + weights)


@pytest.mark.parametrize(("name", "paths", "weights", "copies"), list(repositories()))
def test_a_real_repository_loses_its_copies_and_nothing_else(name, paths, weights, copies):
    assert dropped(paths, weights, name) == copies


@pytest.mark.parametrize(
    "other",
    [
        "models_text_encoder-bf16.pth",
        "video_vae.pth",
        "reward_model.bin",
        "model_head.pt",
        "checkpoint.pt",
        "weights.pth",
        "pytorch_model.fp16.bin",
        "diffusion_pytorch_model.bin",
        "speaker_encoder.h5",
        "silero_vad.onnx",
        "vision_model.onnx",
        "face_landmarker.tflite",
        "mmproj-model-f16.gguf",
        "t5xxl-Q8_0.gguf",
        "qwen2.5-7b-Q4_K_M.gguf",
        "gguf/reranker.f16.gguf",
        "name-refiner-Q8_0.gguf",
        "onnx/vocoder.onnx",
        "onnx/vocoder/model.onnx",
        "original/vae.pth",
        "vocoder/pytorch_model.bin",
        "detector/model.mlpackage/Manifest.json",
    ],
)
def test_a_file_without_a_twin_is_kept(other):
    paths = ["model.safetensors", "pytorch_model.bin", other]

    assert dropped(paths, "safetensors") == {"pytorch_model.bin"}


@pytest.mark.parametrize(
    ("weights", "paths"),
    [
        ("safetensors", "model.safetensors.index.json lora.safetensors pytorch_model.bin"),
        ("safetensors", "adapter_model.safetensors pytorch_model.bin onnx/model.onnx.json"),
        ("safetensors", "model.fp16.safetensors pytorch_model.bin"),
        ("safetensors", "model.safetensors hift.pt hift.onnx"),
        ("safetensors", "original/model.safetensors pytorch_model.bin"),
        ("pytorch", "original/consolidated.00.pth model.safetensors"),
        ("onnx", "onnx/encoder_model.onnx model.safetensors"),
        ("onnx", "model.onnx model.bin"),
        ("gguf", "mmproj-f16.gguf model.safetensors"),
        ("gguf", "prompt-enhancer-Q4_K_M.gguf model.safetensors"),
    ],
)
def test_a_file_that_cannot_replace_the_model_is_not_its_twin(weights, paths):
    assert dropped(paths.split(), weights) == set()


@pytest.mark.parametrize("name", ["org/Tiny-1.5B", "org/tiny_1.5b-GGUF", "hf://org/Tiny-1.5B@0a1b"])
@pytest.mark.parametrize(
    "twin", ["tiny-1.5b.Q4_K_M.gguf", "ggml-model-f16.gguf", "model-q8_0.gguf"]
)
def test_a_gguf_file_that_is_named_as_the_model_is_its_twin(name, twin):
    assert dropped(["model.safetensors", twin], "safetensors", name) == {twin}
