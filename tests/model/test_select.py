import pytest
from huggingface_hub.utils import filter_repo_objects
from hypothesis import given
from hypothesis import strategies as st

from aioresilient._model.entry import Entry
from aioresilient._model.select import select
from aioresilient.errors import ManifestError, NotFoundError

FILES = ["README.md", "config.json", "a.bin", "onnx/config.json", "onnx/q/a.onnx", "onnx2/b.bin"]
patterns = st.lists(
    st.sampled_from(["*", "*.json", "*.BIN", "onnx/", "onnx", "onnx*", "?.bin", "[ac]*", "a.bin"]),
    max_size=3,
)


def chosen(paths, **options):
    entries = [Entry(path=path, urls=(path,)) for path in paths]
    return [entry.path for entry in select(entries, what="org/name", **options)]


@given(patterns, patterns)
def test_patterns_match_as_in_huggingface_hub(include, exclude):
    options = {"allow_patterns": include or None, "ignore_patterns": exclude}
    if expected := list(filter_repo_objects(FILES, **options)):
        assert chosen(FILES, include=include, exclude=exclude) == expected
    else:
        with pytest.raises(NotFoundError):
            chosen(FILES, include=include, exclude=exclude)


def test_a_name_with_brackets_matches_itself_and_a_string_is_one_pattern():
    assert chosen(["a[1].txt", "b.txt"], include="a[1].txt") == ["a[1].txt"]


def test_a_path_chooses_a_file_or_a_whole_folder():
    assert chosen(FILES, path="onnx/") == ["onnx/config.json", "onnx/q/a.onnx"]
    assert chosen(FILES, path="onnx", exclude=["*.json"]) == ["onnx/q/a.onnx"]
    assert chosen(FILES, path="a.bin") == ["a.bin"]


@pytest.mark.parametrize(
    ("options", "complaint"),
    [
        ({"path": "onnx/x/y"}, "no file or folder 'onnx/x/y'; 'onnx/' holds 'config.json', 'q/'"),
        ({"include": ["*.pt"]}, "matches '*.pt'; it holds 'README.md', 'a.bin', 'config.json'"),
        ({"include": ["a.bin"], "exclude": ["*"]}, "without that there would be 'a.bin'"),
        (
            {"weights": "gguf"},
            "no gguf weights among the chosen files; choose one of pytorch, onnx",
        ),
    ],
)
def test_choosing_nothing_says_what_there_is(options, complaint):
    with pytest.raises(NotFoundError) as caught:
        chosen(FILES, **options)
    assert complaint in str(caught.value)


def test_an_unknown_format_lists_the_known_ones():
    with pytest.raises(ManifestError, match="use one of safetensors, pytorch"):
        chosen(FILES, weights="safetensor")


EMBEDDER = """model.safetensors pytorch_model.bin tf_model.h5 rust_model.ot flax_model.msgpack
    onnx/model.onnx onnx/model.onnx_data onnx/config.json
    openvino/openvino_model.bin openvino/openvino_model.xml"""


@pytest.mark.parametrize(
    ("weights", "kept"),
    [
        ("safetensors", "model.safetensors"),
        (" .BIN", "pytorch_model.bin"),
        ("tf", "tf_model.h5"),
        ("onnx", "onnx/model.onnx onnx/model.onnx_data onnx/config.json"),
        ("openvino", "openvino/openvino_model.bin openvino/openvino_model.xml"),
    ],
)
def test_one_format_is_kept_with_the_configs_and_tokenizer(weights, kept):
    others = ["config.json", "tokenizer.model", "vocab.bin", "1_Pooling/config.json"]
    assert chosen(others + EMBEDDER.split(), weights=weights) == others + kept.split()


@pytest.mark.parametrize(
    ("kept", "copies"),
    [
        pytest.param(
            "model-00001-of-00002.safetensors model.safetensors.index.json",
            "pytorch_model-00001-of-00002.bin pytorch_model.bin.index.json",
            id="shards and their index",
        ),
        pytest.param(
            "model.safetensors tokenizer.json",
            "original/consolidated.00.pth original/params.json consolidated.safetensors",
            id="the author's own checkpoint",
        ),
        pytest.param("consolidated.safetensors params.json", "", id="only the author's own"),
        pytest.param(
            "model.safetensors 2_Dense/pytorch_model.bin sparse_linear.pt training_args.bin",
            "pytorch_model.bin",
            id="parts that exist in no other format",
        ),
        pytest.param(
            "unet/diffusion_pytorch_model.safetensors vae/diffusion_pytorch_model.bin",
            "unet/diffusion_pytorch_model.bin vae/diffusion_flax_model.msgpack",
            id="a pipeline",
        ),
        pytest.param(
            "adapter_model.safetensors adapter_config.json", "adapter_model.bin", id="an adapter"
        ),
        pytest.param(
            "model.safetensors",
            "coreml/fill-mask/a.mlpackage/Manifest.json 64.tflite name.Q4_K_M.gguf",
            id="exports",
        ),
    ],
)
def test_safetensors_drops_only_copies(kept, copies):
    assert chosen([*copies.split(), *kept.split()], weights="safetensors") == kept.split()


def test_a_files_own_name_is_no_pattern():
    entries = [Entry(path=path, urls=("/x",)) for path in ("data[1].txt", "data1.txt")]

    assert select(entries, include=["data[1].txt"], what="it") == (entries[0],)
    assert select(entries, exclude=["data[1].txt"], what="it") == (entries[1],)
