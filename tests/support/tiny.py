"""Small models with random weights, saved by transformers."""

import copy
import json

import numpy as np
import tokenizers
import torch
import transformers

from support.families import FAMILIES, SMALL

TEMPLATE = (
    "{% for m in messages %}<|im_start|>{{ m.role }}\n{{ m.content }}<|im_end|>{% endfor %}"
    "{% if add_generation_prompt %}<|im_start|>assistant\n{% endif %}"
)
VOCABULARY = 275
_VISION = {
    "depth": 1,
    "hidden_size": 16,
    "intermediate_size": 16,
    "num_heads": 1,
    "out_hidden_size": 96,
    "num_position_embeddings": 16,
}


def tiny_model(family="llama", **overrides):
    """The weights are large enough that attention is sharp and a wrong rotation or routing shows."""
    settings = {
        "vocab_size": VOCABULARY,
        "bos_token_id": 0,
        "eos_token_id": 1,
        **SMALL,
        **FAMILIES[family],
        **overrides,
    }
    settings = copy.deepcopy(settings)  # a config writes into its rotary settings
    torch.manual_seed(0)
    if family == "qwen3_5_moe":  # published with its vision tower
        config = transformers.AutoConfig.for_model(family, text_config=settings, vision_config=_VISION)
        model = transformers.AutoModelForImageTextToText.from_config(config)
    else:
        model = transformers.AutoModelForCausalLM.from_config(transformers.AutoConfig.for_model(family, **settings))
    with torch.no_grad():
        biases = [(name, buffer) for name, buffer in model.named_buffers() if "correction_bias" in name]
        for name, parameter in [*model.named_parameters(), *biases]:
            if "norm" in name:
                parameter.uniform_(*((-0.5, 0.5) if parameter.sum() == 0 else (0.5, 1.5)))  # some are offsets from 1
            elif name.endswith("A_log"):
                parameter.uniform_(-5, 0)  # from a memory of one token to one of hundreds
            elif name.endswith("sinks"):
                parameter.normal_(3, 1)
            elif family == "gpt_oss" and name.endswith("gate_up_proj"):
                parameter.normal_(0, 4 * parameter.shape[1] ** -0.5)  # often past the clamp
            elif family == "gpt_oss" and name.endswith("down_proj"):
                parameter.normal_(0, 0.1 * parameter.shape[1] ** -0.5)
            else:
                parameter.normal_(0, 0.3 if parameter.ndim == 1 else 1.3 * parameter.shape[-1] ** -0.5)
    return model


def save_tiny(folder, family="llama", dtype=torch.float32, save_options=None, **overrides):
    tiny_model(family, **overrides).to(dtype).save_pretrained(folder, **(save_options or {}))
    save_tokenizer(folder)
    return folder


def save_tokenizer(folder):
    backend = tokenizers.Tokenizer(tokenizers.models.BPE())
    backend.pre_tokenizer = tokenizers.pre_tokenizers.ByteLevel(add_prefix_space=False)
    backend.decoder = tokenizers.decoders.ByteLevel()
    trainer = tokenizers.trainers.BpeTrainer(
        vocab_size=VOCABULARY,
        special_tokens=["<|im_start|>", "<|im_end|>"],
        initial_alphabet=tokenizers.pre_tokenizers.ByteLevel.alphabet(),
        show_progress=False,
    )
    backend.train_from_iterator(["the quick brown fox jumps over the lazy dog and then the other dog"], trainer)
    tokenizer = transformers.PreTrainedTokenizerFast(tokenizer_object=backend, eos_token="<|im_end|>")
    tokenizer.chat_template = TEMPLATE
    tokenizer.save_pretrained(folder)


def reference_logits(folder, tokens):
    model = transformers.AutoModelForCausalLM.from_pretrained(folder, dtype=torch.float32)
    with torch.no_grad():
        return model(torch.tensor([list(tokens)])).logits[0].numpy()


def log_softmax(logits):
    return torch.from_numpy(logits).double().log_softmax(-1).numpy()


def mean_kl(reference, logits):
    p, q = log_softmax(reference), log_softmax(logits)
    return float((np.exp(p) * (p - q)).sum(-1).mean())


def errors_by_token(actual, expected):
    return np.linalg.norm(actual - expected, axis=1) / np.linalg.norm(expected, axis=1)


def edit_config(folder, **changes):
    path = folder / "config.json"
    config = json.loads(path.read_text())
    config.get("text_config", config).update(changes)
    path.write_text(json.dumps(config))
