"""Tiny random models of real architectures, which need no download."""

import torch
import transformers
from tokenizers import Tokenizer, decoders, models, pre_tokenizers, processors, trainers

from searcheval.tasks.planner import optimal_paths
from searcheval.tasks.prompts import build_prompt, write_scratchpad
from searcheval.tasks.suites import make_suite

CHAT = (
    "{{ bos_token }}{% for m in messages %}<|user|>\n{{ m.content | trim }}</s>\n{% endfor %}<|assistant|>\n"
    "{% if enable_thinking %}<think>\n{% endif %}"
)
WINDOW = 24  # far shorter than any prompt
_SIZES = {"hidden_size": 32, "intermediate_size": 48, "num_hidden_layers": 2, "num_attention_heads": 4}
ARCHITECTURES = {
    "llama": {**_SIZES, "num_key_value_heads": 2},
    "phi3": {**_SIZES, "num_key_value_heads": 4, "sliding_window": WINDOW},
    "gemma": {**_SIZES, "num_key_value_heads": 1, "head_dim": 16},
    "gemma2": {
        **_SIZES,
        "num_key_value_heads": 2,
        "head_dim": 16,
        "sliding_window": WINDOW,
        "attn_logit_softcapping": 2.0,
    },
    "qwen3": {**_SIZES, "num_key_value_heads": 2, "head_dim": 16},
    "gpt2": {"n_embd": 32, "n_layer": 2, "n_head": 4},
    "gptj": {"n_embd": 32, "n_layer": 2, "n_head": 4, "rotary_dim": 4},  # its own attention: the masked pass
    "bloom": {"hidden_size": 32, "n_layer": 2, "n_head": 4},  # refuses a 4-D mask: the plain pass
}
# These run under a faster pass with no complaint, and give wrong numbers.
UNUSUAL = {
    "xglm": {"d_model": 32, "ffn_dim": 48, "num_layers": 2, "attention_heads": 4, "init_std": 0.1},
    "mpt": {"d_model": 32, "n_layers": 2, "n_heads": 4},
}


def make_tokenizer(style="bytes", chat=True):
    """BPE that adds a BOS token. `pieces` is SentencePiece's way, whose tokens run across line ends."""
    tasks = make_suite("base", 12, ["line", "tree", "clustered"]).values()
    texts = [build_prompt(t, i % 3).text + write_scratchpad(t, optimal_paths(t)[0]).text for i, t in enumerate(tasks)]
    backend = Tokenizer(models.BPE(unk_token="<unk>"))
    if style == "bytes":
        backend.pre_tokenizer, backend.decoder = pre_tokenizers.ByteLevel(add_prefix_space=False), decoders.ByteLevel()
        alphabet = pre_tokenizers.ByteLevel.alphabet()
    else:
        backend.pre_tokenizer = pre_tokenizers.Metaspace(prepend_scheme="first")
        backend.decoder, alphabet = decoders.Metaspace(prepend_scheme="first"), [chr(c) for c in range(33, 127)]
    special = ["<unk>", "<s>", "</s>", "<|user|>", "<|assistant|>"]
    trainer = trainers.BpeTrainer(
        vocab_size=480, special_tokens=special, initial_alphabet=alphabet, show_progress=False
    )
    backend.train_from_iterator(texts, trainer)
    backend.post_processor = processors.TemplateProcessing(single="<s> $A", special_tokens=[("<s>", 1)])
    tokenizer = transformers.PreTrainedTokenizerFast(
        tokenizer_object=backend, bos_token="<s>", eos_token="</s>", unk_token="<unk>"
    )
    tokenizer.chat_template = CHAT if chat else None
    return tokenizer


def make_network(kind, tokenizer, seed=0, **changes):
    torch.manual_seed(seed)
    shared = {
        "vocab_size": len(tokenizer),
        "bos_token_id": 1,
        "eos_token_id": 2,
        "pad_token_id": 0,
        "initializer_range": 0.2,
    }
    config = transformers.AutoConfig.for_model(kind, **shared | (ARCHITECTURES | UNUSUAL)[kind] | changes)
    return transformers.AutoModelForCausalLM.from_config(config, attn_implementation="eager").eval()


def save_model(folder, kind="llama", seed=0, **changes):
    tokenizer = make_tokenizer()
    make_network(kind, tokenizer, seed, **changes).save_pretrained(folder)
    tokenizer.save_pretrained(folder)
    return folder
