"""Whatever pass the engine picks gives what plain transformers gives."""

import numpy as np
import pytest
import torch
from tiny import make_network

from searcheval.model.capture import Read, capture, keep
from searcheval.model.edits import floor_attention, onward
from searcheval.model.engine.kv_tree import Tree
from searcheval.model.engine.routes import Ask, Engine

pytestmark = pytest.mark.filterwarnings("ignore:this model cannot share a cache")
IDS = tuple(np.random.default_rng(0).integers(5, 400, 330).tolist())


@torch.no_grad()
def largest_error(engine, network, length=60):
    """Over twelve sibling forks of a cached stem, and a second trial beside them."""
    stem, tree, errors = IDS[:length], Tree(), []
    engine.answer([(tree, Ask(stem))])
    asks = [(tree, Ask(stem + IDS[at : at + 4])) for at in range(0, 48, 4)] + [(Tree(), Ask(IDS[100:130]))]
    for (_, ask), found in zip(asks, engine.answer(asks), strict=True):
        expected = network(torch.tensor([ask.ids]), use_cache=False).logits[0, -1].float()
        expected -= expected.mean()
        errors.append(float((found - found.mean() - expected).abs().max() / expected.abs().max()))
    return max(errors)


@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16, torch.float16], ids=str)
@pytest.mark.parametrize(
    ("kind", "route"), [("bloom", "plain"), ("xglm", "masked"), ("mpt", "plain"), ("llama", "packed")]
)
@pytest.mark.slow
def test_forks_match_transformers_in_every_dtype(tokenizer, kind, route, dtype):
    network = make_network(kind, tokenizer, initializer_range=0.1).to(dtype)
    engine = Engine(network)
    assert largest_error(engine, network) < (1e-4 if dtype == torch.float32 else 0.04)
    assert engine.route == route and network.dtype == engine.network.dtype == dtype


def test_an_error_smaller_than_the_rounding_of_16_bits_still_rules_a_pass_out(tokenizer):
    assert Engine(make_network("bloom", tokenizer, initializer_range=0.02).bfloat16()).route == "plain"


@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16], ids=str)
@pytest.mark.parametrize("stray", [{}, {"layer_types": ["sliding_attention", "full_attention"]}])
def test_a_window_that_the_architecture_ignores_is_ignored(tokenizer, stray, dtype):
    network = make_network("llama", tokenizer, sliding_window=40, **stray).to(dtype)
    engine = Engine(network)
    assert largest_error(engine, network) < (1e-4 if dtype == torch.float32 else 0.04) and engine.route == "packed"
    read = Read([IDS[:60]], attention=keep, edits=(floor_attention(0, [0], 0.5, onward(59)),))
    assert capture(engine, read).attention[0, 0, :, 0].min() > 0.49


def test_a_window_longer_than_the_trial_is_still_tried(tokenizer, monkeypatch):
    monkeypatch.setattr(
        "searcheval.model.engine.passes.layer_windows", lambda config: [None] * config.num_hidden_layers
    )
    network = make_network("phi3", tokenizer, sliding_window=50)
    engine = Engine(network)
    assert largest_error(engine, network) < 1e-4 and engine.config.sliding_window == 50


def test_a_hook_on_a_late_position_acts_there(tokenizer):
    network = make_network("llama", tokenizer)
    network.model.layers[0].register_forward_hook(
        lambda _, __, output: output * (1 - 2 * (torch.arange(output.shape[1]) >= 200))[:, None]
    )
    assert largest_error(Engine(network), network, length=250) < 1e-4


@pytest.mark.parametrize("route", [None, "plain"])
@pytest.mark.parametrize("name", ["", "model.layers.0", "model.layers.0.mlp.up_proj", "lm_head"])
@pytest.mark.slow
def test_a_patched_forward_is_kept(tokenizer, name, route):
    network = make_network("llama", tokenizer, hidden_size=256, intermediate_size=256, initializer_range=0.05)
    part = network.get_submodule(name)
    stock = part.forward
    part.forward = lambda *args, **kwargs: 2 * stock(*args, **kwargs) if name else stock(*args, **kwargs)
    assert largest_error(Engine(network, route), network) < 1e-4


@pytest.mark.parametrize("kind", ["bloom", "xglm", "mpt", "gptj", "llama"])
def test_states_can_be_read_in_16_bits(tokenizer, kind):
    network = make_network(kind, tokenizer, initializer_range=0.1).bfloat16()
    found = capture(Engine(network), Read([IDS[:30], IDS[:20] + IDS[40:45]])).states[1, 1]
    with torch.no_grad():
        expected = network(torch.tensor([IDS[:20] + IDS[40:45]]), output_hidden_states=True).hidden_states[1][0, -1]
    np.testing.assert_allclose(found, expected.float(), atol=0.04 * float(expected.abs().max()))
