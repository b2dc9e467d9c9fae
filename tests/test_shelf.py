"""Contexts that one measure leaves for the next, against plain transformers."""

from collections import OrderedDict
from random import Random

import pytest
import torch
from tiny import make_network
from transformers import LlamaConfig

from searcheval.model.capture import Read
from searcheval.model.edits import add_vector, onward
from searcheval.model.engine.prefix_cache import Shelf, shelf_tokens
from searcheval.model.engine.routes import Ask
from searcheval.model.measures import stored
from searcheval.model.models import wrap_model
from searcheval.model.programs import drive, observe
from searcheval.store.results import Store


def ids_of(seed, length):
    return tuple(Random(seed).choices(range(5, 400), k=length))


def ask(ids, edits=()):
    return (yield [Ask(ids, edits=edits)])[0]


def cost(model, shelf, *programs):
    before = model.engine.tokens
    return drive(model, programs, shelf=shelf), model.engine.tokens - before


@torch.no_grad()
def plainly(network, ids):
    found = network(torch.tensor([ids]), output_hidden_states=True)
    return found.logits[0, -1].log_softmax(-1), found.hidden_states[1][0, -1]


@pytest.fixture
def network(tokenizer):
    return make_network("llama", tokenizer)


@pytest.fixture
def model(network, tokenizer):
    return wrap_model(network, tokenizer)


@pytest.mark.parametrize("room", [0, 48, 200, 5000])
@pytest.mark.parametrize("kind, route", [("llama", None), ("llama", "masked"), ("gpt2", None), ("gemma2", None)])
@pytest.mark.slow
def test_any_history_of_overlapping_contexts_gives_the_plain_answers(tokenizer, kind, route, room):
    network, random, shelf = make_network(kind, tokenizer), Random(room), Shelf(room)
    model, seen = wrap_model(network, tokenizer), [ids_of(0, 90)]
    model.route = route

    def trial(first, second):
        (scores,) = yield [Ask(first)]
        return scores, (yield from observe(Read([second]))).states[1, 0]

    def another():
        seen.append(random.choice(seen)[: random.randrange(1, 100)] + ids_of(random.random(), random.randrange(40)))
        return seen[-1]

    for _ in range(8):
        pairs = [(another(), another()) for _ in range(3)]
        for (first, second), found in zip(pairs, drive(model, [trial(*p) for p in pairs], shelf=shelf), strict=True):
            torch.testing.assert_close(found[0], plainly(network, first)[0], rtol=0, atol=1e-4)
            torch.testing.assert_close(torch.tensor(found[1]), plainly(network, second)[1], rtol=0, atol=1e-4)


def test_a_context_is_computed_once_but_for_its_last_block(model):
    shelf, ids = Shelf(1000), ids_of(0, 100)
    assert cost(model, shelf, ask(ids))[1] == 100
    assert cost(model, shelf, ask(ids))[1] == 4
    assert cost(model, shelf, ask(ids[:70] + ids_of(1, 10)))[1] == 80 - 64
    assert cost(model, shelf, ask((3, *ids[1:])))[1] == 100  # the same blocks, after another first token


def test_what_follows_an_edit_is_neither_kept_nor_lent(model, network):
    shelf, ids = Shelf(1000), ids_of(0, 100)
    push = torch.randn(network.config.hidden_size)
    for at in ([40], onward(40)):
        edits = (add_vector(1, push, at),)
        (alone,), _ = cost(model, None, ask(ids, edits))
        shelf.clear()
        cost(model, shelf, ask(ids, edits))
        (plain,), tokens = cost(model, shelf, ask(ids))
        assert tokens == 100 - 32
        torch.testing.assert_close(plain, plainly(network, ids)[0], rtol=0, atol=1e-4)
        torch.testing.assert_close(cost(model, shelf, ask(ids, edits))[0][0], alone, rtol=0, atol=1e-4)
        assert (alone - plain).abs().max() > 1e-3


def test_a_full_shelf_gives_up_the_end_of_the_context_used_longest_ago(model):
    shelf, (first, second, third) = Shelf(160), (ids_of(seed, 70) for seed in range(3))
    for ids in (first, second, first, third):
        cost(model, shelf, ask(ids))
    assert cost(model, shelf, ask(first))[1] == 6
    assert cost(model, shelf, ask(second))[1] == 70 - 32


def scored(model, ids):
    return {"scores": (yield from ask(ids)).numpy()}


def test_changed_weights_empty_the_shelf(model, network, tmp_path):
    model.identity()
    model.shelf, ids = Shelf(1000), ids_of(0, 100)
    list(stored(model, Store(tmp_path), scored, [ids]))
    assert cost(model, model.shelf, ask(ids))[1] == 4
    with torch.no_grad():
        network.model.layers[0].self_attn.v_proj.weight.mul_(3)
    (found,) = stored(model, Store(tmp_path), scored, [ids])
    torch.testing.assert_close(torch.tensor(found["scores"]), plainly(network, ids)[0], rtol=0, atol=1e-4)


def test_the_shelf_goes_before_a_single_trial_is_refused(model, tmp_path):
    model.identity()
    model.shelf = Shelf(1000)

    def hungry(model, ids):
        if model.shelf.room:
            raise MemoryError
        return scored(model, ids)

    assert len(list(stored(model, Store(tmp_path), hungry, [ids_of(0, 20)]))) == 1


def test_the_shelf_takes_a_sixteenth_of_a_small_machine(monkeypatch):
    config = LlamaConfig(hidden_size=512, num_hidden_layers=3, num_attention_heads=8, num_key_value_heads=2)
    token = 3 * 2 * (2 * 64) * 4  # layers, keys and values, their width, and bytes
    monkeypatch.setattr("searcheval.model.engine.prefix_cache.memory", lambda _: (0, 16 * 500 * token))
    assert shelf_tokens(config, torch.float32, torch.device("cpu")) == 500


def test_a_hook_that_changes_between_measures_is_not_served_from_the_shelf(tokenizer, tmp_path):
    def measure(model, ids):
        return {"scores": (yield from ask(ids)).numpy()}

    network, push = make_network("llama", tokenizer, hidden_size=384, initializer_range=0.05), torch.zeros(384)
    network.model.layers[0].register_forward_hook(lambda _, __, output: output + push)
    model, ids = wrap_model(network, tokenizer), ids_of(0, 100)
    for name in ("before", "after"):
        (found,) = stored(model, Store(tmp_path / name), measure, [ids])
        torch.testing.assert_close(torch.tensor(found["scores"]), plainly(network, ids)[0], atol=1e-4, rtol=0)
        push.normal_()


def test_a_shelf_that_is_interrupted_as_it_makes_room_lends_nothing_wrong(model, network):
    class Interrupted(OrderedDict):
        def popitem(self, last=True):
            super().popitem(last)
            raise KeyboardInterrupt

    shelf, contexts = Shelf(48), [ids_of(seed, 24) for seed in range(5)]
    drive(model, list(map(ask, contexts[:3])), shelf=shelf)
    shelf._places = Interrupted(shelf._places)
    with pytest.raises(KeyboardInterrupt):
        drive(model, [ask(contexts[3])], shelf=shelf)
    for ids in (contexts[4], contexts[2]):
        (found,) = drive(model, [ask(ids)], shelf=shelf)
        torch.testing.assert_close(found, plainly(network, ids)[0], atol=1e-4, rtol=0)
