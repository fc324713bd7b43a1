import pytest


@pytest.fixture
def brief_probe(monkeypatch):
    """The probe plays on for up to 5,000 steps only to judge who opposes whom, which tests/profile is about."""
    monkeypatch.setattr("covey.envs.probing.play_record._STEPS_IF_OPPOSED", 0)
