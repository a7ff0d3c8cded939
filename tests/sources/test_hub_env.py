"""The Hub's settings, compared with what huggingface_hub makes of the same environment."""

import os
from pathlib import Path

import huggingface_hub
import pytest
from huggingface_hub import constants

from aioresilient._sources import hub_env
from aioresilient.errors import AccessDeniedError
from tests.support.environment import reload_hub_constants


def save(name, text, encoding="utf-8"):
    path = Path(os.environ["HF_HOME"], name)
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_bytes(text.encode(encoding))


@pytest.mark.parametrize(
    "settings",
    [
        {},
        {"HF_HOME": None},
        {"HF_HOME": None, "XDG_CACHE_HOME": None},
        {"HF_HOME": "~/$PLACE", "PLACE": "hf"},
        {"HUGGINGFACE_HUB_CACHE": "old"},
        {"HUGGINGFACE_HUB_CACHE": "old", "HF_HUB_CACHE": "~/new"},
        {"HF_ENDPOINT": None},
        {"HF_ENDPOINT": "http://127.0.0.1:1/hub/"},
        {"HF_HUB_OFFLINE": "yes", "HF_HUB_DISABLE_SYMLINKS": "On"},
        {"TRANSFORMERS_OFFLINE": "1"},
        {"TRANSFORMERS_OFFLINE": "1", "HF_HUB_OFFLINE": "0"},
        {"HF_TOKEN": " hf_new\r\n", "HUGGING_FACE_HUB_TOKEN": "hf_old"},
        {"HF_TOKEN": "", "HUGGING_FACE_HUB_TOKEN": "hf_old"},
        {"HF_TOKEN_PATH": "~/none"},
    ],
    ids=str,
)
@pytest.mark.recent_hub
def test_settings_agree_with_huggingface_hub(monkeypatch, tmp_path, settings):
    save("token", "hf_saved\r\n")
    monkeypatch.setenv("HOME", str(tmp_path))
    for name, value in settings.items():
        monkeypatch.delenv(name) if value is None else monkeypatch.setenv(name, value)
    reload_hub_constants()
    assert hub_env.endpoint() == constants.ENDPOINT
    assert hub_env.cache_dir() == constants.HF_HUB_CACHE
    assert hub_env.is_offline() == constants.HF_HUB_OFFLINE
    assert hub_env.symlinks_disabled() == constants.HF_HUB_DISABLE_SYMLINKS
    assert hub_env.find_token(None) == huggingface_hub.get_token()


def test_what_is_given_decides_whether_a_token_is_sought(monkeypatch):
    with pytest.raises(AccessDeniedError, match="no token was found"):
        hub_env.find_token(True)
    given = (None, True, False, "hf_given\n")
    assert [hub_env.token_may_block(value) for value in given] == [True, True, False, False]
    monkeypatch.setenv("HF_TOKEN", "hf_own")
    assert not any(map(hub_env.token_may_block, given))
    assert [hub_env.find_token(value) for value in given] == ["hf_own", "hf_own", None, "hf_given"]
    monkeypatch.setenv("HF_HUB_DISABLE_IMPLICIT_TOKEN", "1")
    assert [hub_env.find_token(value) for value in given] == [None, "hf_own", None, "hf_given"]


def test_a_token_that_expires_is_left_to_huggingface_hub(monkeypatch):
    monkeypatch.setattr(huggingface_hub, "get_token", lambda: "hf_refreshed")
    save("token", "\ufeffhf_saved")
    assert hub_env.find_token(None) == "hf_saved"
    save("stored_tokens", "[me]\nhf_token = hf_saved\nrefresh_token = r\n")
    assert hub_env.find_token(None) == "hf_refreshed"


@pytest.mark.parametrize(("text", "seconds"), [("", 0), ("60", 60), ("soon", 0), ("-1", 0)])
@pytest.mark.parametrize("name", ["HF_HUB_DOWNLOAD_TIMEOUT", "HF_HUB_ETAG_TIMEOUT"])
def test_download_timeout(monkeypatch, name, text, seconds):
    monkeypatch.setenv(name, text)
    assert hub_env.download_timeout() == seconds


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16"])
def test_a_token_file_may_have_a_byte_order_mark(encoding):
    save("token", "hf_saved\r\n", encoding)
    assert hub_env.find_token(None) == "hf_saved"


def test_a_token_that_is_not_text_is_named_and_not_shown(monkeypatch):
    save("token", "hf_saved", "utf-16-le")
    with pytest.raises(AccessDeniedError, match=r"^the token in /.*/token is not plain ASCII"):
        hub_env.find_token(None)
    monkeypatch.setenv("HF_TOKEN", "hf_own\u200b")
    with pytest.raises(AccessDeniedError, match=r"^HF_TOKEN is not plain ASCII"):
        hub_env.find_token(None)
