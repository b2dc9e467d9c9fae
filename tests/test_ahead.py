"""The process that simulates while other chapters run."""

from dataclasses import replace

import pytest

from searcheval.store.results import Store
from searcheval.store.settings import load_settings
from searcheval.study import ahead
from searcheval.traversal import trust


@pytest.fixture(autouse=True)
def room(monkeypatch):
    monkeypatch.setattr(ahead, "_ROOM", 0)


def test_the_chapter_finds_what_was_simulated_ahead(monkeypatch):
    settings = load_settings(seed=3)
    monkeypatch.setattr(ahead, "_give_way", lambda: None)
    monkeypatch.setattr(ahead, "_end_with_parent", lambda: None)
    monkeypatch.setattr(trust, "PLANTED", {"patching": trust.PLANTED["patching"]})
    ahead.simulate_ahead("2", "3", str(settings.store))
    before = set(settings.store.glob("*/*.safetensors"))
    rows = trust.simulated_verdicts("patching", 2, settings.seed, Store(settings.store))
    assert len(rows.groupby(["study", "effect"])) == len(before) == 4
    assert set(settings.store.glob("*/*.safetensors")) == before


def test_it_ends_with_its_parent_and_with_the_run():
    with ahead.simulating_ahead(load_settings(), ["trust"]) as orphan:
        orphan.stdin.close()  # as when the parent is killed
        assert orphan.wait(300) == 0
    with pytest.raises(KeyboardInterrupt), ahead.simulating_ahead(load_settings(), ["trust"]) as process:
        raise KeyboardInterrupt
    assert process.wait(60) < 0


def test_it_is_not_started_for_little_work_or_with_little_memory(monkeypatch):
    def starts(settings, chapters):
        with ahead.simulating_ahead(settings, chapters) as process:
            return process is not None

    assert not starts(load_settings(), ["rsa"]) and not starts(replace(load_settings(), simulations=2), ["trust"])
    monkeypatch.setattr(ahead, "_ROOM", float("inf"))
    assert not starts(load_settings(), ["trust"])
