"""What dtype=auto chooses, and 16-bit weights against plain transformers in float32."""

import pytest
import torch
from tiny import save_model
from transformers import AutoConfig, AutoModelForCausalLM, OlmoeConfig

from searcheval.errors import InputError
from searcheval.model import weights
from searcheval.model.engine import packed_linear
from searcheval.model.engine.kv_tree import Tree
from searcheval.model.engine.routes import Ask
from searcheval.model.engine.stand_ins import StandIn
from searcheval.model.models import load_model

CPU, IDS = torch.device("cpu"), tuple(range(5, 45))


def published(folder, dtype, kind="llama"):
    """Saves a tiny model in that dtype, and returns what plain transformers makes of it in float32."""
    AutoModelForCausalLM.from_pretrained(save_model(folder, kind), dtype=dtype).save_pretrained(folder)
    with torch.no_grad():
        network = AutoModelForCausalLM.from_pretrained(folder, dtype=torch.float32)
        return network(torch.tensor([IDS])).logits[0, -1].log_softmax(-1)


def scores(model):
    return model.engine.answer([(Tree(), Ask(IDS))])[0]


@pytest.mark.parametrize(
    ("large", "native", "dtype", "chosen"),
    [
        (False, True, torch.bfloat16, "float32"),
        (True, True, torch.bfloat16, "bfloat16"),
        (True, False, torch.bfloat16, "weights16"),
        (True, False, torch.float16, "weights16"),
        (True, False, torch.float32, "float32"),
    ],
)
def test_auto_goes_by_the_size_the_cpu_and_the_published_dtype(tmp_path, monkeypatch, large, native, dtype, chosen):
    published(tmp_path, dtype)
    monkeypatch.setattr(weights, "_LARGE", 1 if large else 10**9)
    monkeypatch.setattr(weights, "has_bfloat16", lambda _: native)
    monkeypatch.setattr(weights, "has_halves", lambda: True)
    assert load_model(tmp_path, device="cpu").describe()["dtype"] == chosen


@pytest.mark.parametrize("fbgemm", [packed_linear.has_halves(), False])
@pytest.mark.parametrize(
    ("kind", "dtype"), [("llama", torch.bfloat16), ("qwen3", torch.float16), ("gptj", torch.bfloat16)]
)
def test_weights16_gives_the_numbers_of_float32(tmp_path, monkeypatch, kind, dtype, fbgemm):
    monkeypatch.setattr(packed_linear, "has_halves", lambda: fbgemm)
    expected, model = published(tmp_path, dtype, kind), load_model(tmp_path, dtype="weights16", device="cpu")
    torch.testing.assert_close(scores(model), expected, rtol=0, atol=1e-4)
    assert model.engine.route != "plain" and any(isinstance(part, StandIn) for part in model.engine.network.modules())


def test_weights16_has_the_gradient_of_float32():
    layer, states = torch.nn.Linear(40, 24).bfloat16().float(), torch.randn(3, 40, requires_grad=True)
    slopes = [torch.autograd.grad(each(states).sin().sum(), states)[0] for each in (StandIn(layer, "weights16"), layer)]
    torch.testing.assert_close(*slopes)


@pytest.mark.skipif(not weights.can_pack(CPU, torch.bfloat16, 1), reason="needs an x86 CPU with bfloat16")
def test_fused_bfloat16_is_as_near_to_float32_as_transformers_own(tmp_path):
    expected, model = published(tmp_path, torch.bfloat16), load_model(tmp_path, dtype="bfloat16", device="cpu")
    with torch.no_grad():
        stock = model.load()(torch.tensor([IDS])).logits[0, -1].float().log_softmax(-1)
    assert model.engine.fused and 0 < (scores(model) - expected).norm() < 2 * (stock - expected).norm()


def test_weights_that_stay_wide_count_against_the_memory(tmp_path, monkeypatch):
    config = OlmoeConfig(hidden_size=32, intermediate_size=64, num_hidden_layers=1, num_attention_heads=4)
    save_model(tmp_path, "llama")  # for its tokenizer
    config.update({"vocab_size": AutoConfig.from_pretrained(tmp_path).vocab_size, "pad_token_id": 0, "eos_token_id": 1})
    network = AutoModelForCausalLM.from_config(config, dtype=torch.bfloat16)
    network.save_pretrained(tmp_path)
    monkeypatch.setattr(weights, "memory", lambda _: (3 * network.num_parameters(),) * 2)
    load_model(tmp_path, dtype="bfloat16", device="cpu").load()
    with pytest.raises(InputError, match="needs about"):
        load_model(tmp_path, dtype="weights16", device="cpu").load()
