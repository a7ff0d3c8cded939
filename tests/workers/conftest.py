import pytest

from aioresilient._workers import machine


@pytest.fixture(autouse=True)
def _workers_allowed(monkeypatch, _isolated_environment):
    monkeypatch.delenv("AIORESILIENT_WORKERS")


@pytest.fixture
def starved(monkeypatch):
    """Every call moves to a worker at its start."""
    monkeypatch.setattr(machine, "is_starved", lambda: True)


@pytest.fixture
def unstarved(monkeypatch):
    """The servers' threads share this interpreter, and could pass for a busy program."""
    monkeypatch.setattr(machine, "is_starved", lambda: False)
