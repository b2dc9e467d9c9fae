"""int8, against float64 and the same network in float32."""

import pytest
import torch
from tiny import save_model

from searcheval.api import diagnose
from searcheval.errors import InputError
from searcheval.model.engine import int8
from searcheval.model.engine.kv_tree import Tree
from searcheval.model.engine.passes import plain_pass
from searcheval.model.engine.routes import Ask
from searcheval.model.engine.stand_ins import StandIn, with_stand_ins
from searcheval.model.models import load_model, wrap_model


def layer_and_states(rows=40):
    torch.manual_seed(0)
    return torch.nn.Linear(128, 600), torch.randn(1, rows, 128)


def off_by(found, expected):
    return float((found - expected).detach().norm() / expected.detach().norm())


@pytest.mark.parametrize("rows", [1, 7, 300])
@pytest.mark.parametrize("size", [1e-6, 1, 1e6])
def test_a_product_is_within_a_hundredth(rows, size):
    layer, states = layer_and_states(rows)
    exact = (size * states).double() @ layer.weight.double().T + layer.bias
    assert off_by(StandIn(layer, "int8")(size * states), exact) < 0.011


def test_one_large_input_leaves_the_others_their_digits():
    layer, states = layer_and_states()
    spiky = states.index_fill(2, torch.tensor([3]), 200)
    layer.weight.data[:, 3] = 0
    rounded = StandIn(layer, "int8")
    spike_alone = rounded(torch.zeros_like(spiky).index_fill(2, torch.tensor([3]), 200)) - layer.bias
    assert off_by(rounded(spiky) - spike_alone, layer(states)) < 0.15  # rounding in steps of 200/127 gives 0.45


def test_a_row_does_not_depend_on_its_batch_or_on_the_cpu(monkeypatch):
    layer, states = layer_and_states()
    rounded = StandIn(layer, "int8")
    found = rounded(states)
    torch.testing.assert_close(rounded(states[:, :1]), found[:, :1])
    monkeypatch.setattr(int8, "has_vnni", lambda: False)
    torch.testing.assert_close(StandIn(layer, "int8")(states), found)
    assert rounded(states[:, :0]).shape == (1, 0, 600) and rounded(0 * states)[0, 0].equal(layer.bias)


def test_the_gradient_is_the_layers_own():
    layer, states = layer_and_states()
    slopes = [
        torch.autograd.grad(each(states.requires_grad_()).sin().sum(), states)[0]
        for each in (StandIn(layer, "int8"), layer)
    ]
    assert off_by(*slopes) < 0.02


@pytest.mark.parametrize(("kind", "route"), [("llama", "packed"), ("qwen3", "packed"), ("gptj", "masked")])
def test_a_model_keeps_its_route_and_nearly_its_logits_under_a_key_of_its_own(tmp_path, kind, route):
    folder, ids = save_model(tmp_path, kind, initializer_range=0.05), tuple(range(5, 45))
    whole, rounded = load_model(folder), load_model(folder, dtype="int8", device="cpu")
    assert rounded.engine.route == route and not rounded.engine.altered and rounded.describe()["dtype"] == "int8"
    expected = plain_pass(whole.load(), ids).log_softmax(-1).detach()
    (found,) = rounded.engine.answer([(Tree(), Ask(ids))])
    assert 1e-4 < off_by(found - found.mean(), expected - expected.mean()) < 0.05
    assert len({model.identity() for model in (whole, rounded, load_model(folder, dtype="bfloat16"))}) == 3
    assert any(isinstance(part, StandIn) for part in rounded.untrained().load().modules())


def test_a_network_with_nothing_to_round_is_refused(tmp_path):
    with pytest.raises(InputError, match="no linear layer"):
        load_model(save_model(tmp_path, "gpt2"), dtype="int8", device="cpu")


def test_a_network_whose_matrices_no_key_would_cover_is_refused(tiny_model, tokenizer):
    with pytest.raises(InputError, match="cannot be wrapped"):
        wrap_model(with_stand_ins(tiny_model.load(), "int8"), tokenizer)


def test_it_passes_the_check_and_a_run_in_it_verifies(command, tmp_path):
    options = ["--model", "control", "--dtype", "int8", "--device", "cpu"]
    assert command("check", *options).exit_code == 0
    found = diagnose(
        "control",
        ["behaviour"],
        profile="smoke",
        settings="dtype=int8; device=cpu; graphs=2; long_graphs=2",
        out=tmp_path / "run",
    )
    assert command("verify", found.path).exit_code == 0
