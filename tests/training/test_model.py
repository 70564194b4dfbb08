"""load_for_training() gives a model that computes and learns as the stock one does."""

import copy

import gguf
import numpy as np
import peft
import pytest
import torch
import transformers

from ktransformers import KTransformersError, load_for_training
from ktransformers.backends.cpu.training_experts import Layer
from ktransformers.checkpoint.checkpoint import Checkpoint
from ktransformers.checkpoint.name_table import our_name
from ktransformers.graph.memory_weight import MemoryWeight
from support.adapters import logits_of, trainable, with_random_adapter
from support.convert import ARCHITECTURES, write_gguf
from support.families import FAMILIES
from support.tiny import VOCABULARY, errors_by_token, save_tiny, stock_model

TOKENS = torch.from_numpy(np.random.default_rng(0).integers(0, VOCABULARY, (2, 48)))
LINEAR_ATTENTION = ("qwen3_next", "qwen3_5_moe")
WIDE = {"hidden_size": 256, "num_attention_heads": 4, "num_key_value_heads": 4}
SHAPES = {
    "granitemoe": WIDE | {"intermediate_size": 256},
    "qwen3_moe": WIDE | {"moe_intermediate_size": 256},
    "deepseek_v3": WIDE | {"moe_intermediate_size": 256, "num_hidden_layers": 3},
}


def ours(model, **options):
    return load_for_training(model, **{"device": "cpu", "dtype": torch.float32, "threads": 2} | options)


def gradients_of(base):
    model = with_random_adapter(base)
    model(input_ids=TOKENS, labels=TOKENS).loss.backward()
    return {name: value.grad.double() for name, value in trainable(model).items()}


def distance(actual, expected):
    """The largest relative error of any adapter matrix's gradient."""
    assert actual.keys() == expected.keys()
    return max(float((actual[name] - expected[name]).norm() / expected[name].norm()) for name in expected)


@pytest.mark.parametrize("family", [*FAMILIES, "kimi_k25"])
def test_every_family_has_the_stock_gradients(family, tmp_path):
    folder = save_tiny(tmp_path / "model", family)
    exact, in_float32 = (gradients_of(stock_model(folder, dtype)) for dtype in (torch.float64, torch.float32))
    files = (
        []
        if family in LINEAR_ATTENTION or family not in ARCHITECTURES
        else [write_gguf(folder, tmp_path / "model.gguf")]
    )
    for model in (folder, *files):
        # Both are float32 and sum in their own orders, so each errs about as much as the other.
        assert distance(gradients_of(ours(model)), exact) < 4 * distance(in_float32, exact) < 1e-3


@pytest.mark.parametrize("family", LINEAR_ATTENTION)
def test_linear_attention_trains_with_only_its_experts_from_a_gguf(family, tmp_path):
    folder = save_tiny(tmp_path / "model", family)
    file = write_gguf(folder, tmp_path / "model.gguf")
    with pytest.raises(KTransformersError, match="safetensors version, and the GGUF as --experts"):
        ours(file)
    assert distance(gradients_of(ours(folder, experts=file)), gradients_of(ours(folder))) == 0


def quantized_copy(folder, file, type):
    """Writes a GGUF whose experts are random blocks of this type."""
    random, experts = np.random.default_rng(0), {}

    def take_out(tensors):
        for name in [name for name in tensors if "_exps." in name]:
            shape = tuple(tensors.pop(name).shape)
            experts[name] = MemoryWeight.random(name, type, shape, random, 1.3 * shape[-1] ** -0.5)
        return tensors

    def put_back(writer):
        for name, weight in experts.items():
            writer.add_tensor(name, weight.stored, raw_dtype=gguf.GGMLQuantizationType[type])

    return write_gguf(folder, file, edit=put_back, change=take_out)


def dequantized(folder, file, rounded_columns=0):
    """The stock model, with the file's experts. They may round their inputs to int8, as ours do."""
    model, tensors = stock_model(folder), Checkpoint.open(file).tensors

    def rounded(x):
        blocks = x.detach().unflatten(-1, (-1, rounded_columns))
        steps = blocks.abs().amax(-1, keepdim=True) / 127
        return x + ((blocks / steps).round() * steps - blocks).flatten(-2)

    for name, module in model.named_modules():
        if name.endswith(".experts"):
            layer = our_name(f"{name}.down_proj").partition(".ffn")[0]
            gate, up, down = (tensors[f"{layer}.ffn_{part}_exps.weight"].floats() for part in ("gate", "up", "down"))
            module.gate_up_proj.data = torch.from_numpy(np.concatenate([gate, up], 1))
            module.down_proj.data = torch.from_numpy(down)
            if rounded_columns:

                def forward(x, chosen, weights, own=module):
                    gate, up = torch.einsum("th,tkwh->tkw", rounded(x), own.gate_up_proj[chosen]).chunk(2, -1)
                    hidden = rounded(torch.nn.functional.silu(gate) * up) * weights[..., None]
                    return torch.einsum("tkw,tkhw->th", hidden, own.down_proj[chosen])

                module.forward = forward
    return model


class SameChoices(torch.overrides.TorchFunctionMode):
    """Every use after the first repeats that one's top-k choices. Rounding would flip near-ties, and swamp the rest."""

    def __init__(self):
        self.choices = []

    def __enter__(self):
        self.calls = 0
        return super().__enter__()

    def __torch_function__(self, function, types, arguments=(), options=None):
        result = function(*arguments, **options or {})
        if function.__name__ != "topk":
            return result
        self.choices.append(result.indices)
        indices, self.calls = self.choices[self.calls], self.calls + 1
        return torch.return_types.topk((arguments[0].gather(-1, indices), indices))


@pytest.mark.parametrize(("type", "columns"), [("Q4_K", 256), ("Q8_0", 32)])
@pytest.mark.parametrize("family", SHAPES)
def test_quantized_experts_have_the_gradients_of_their_dequantized_weights(
    family, type, columns, tmp_path, monkeypatch
):
    """The tolerance is twice the change in the stock model's own gradients when its experts' inputs are rounded."""
    folder = save_tiny(tmp_path / "model", family, **SHAPES[family])
    file = quantized_copy(folder, tmp_path / "model.gguf", type)
    same_choices = SameChoices()

    def gradients(model):
        with same_choices:
            return gradients_of(model)

    plain = gradients(dequantized(folder, file))
    tolerance = 2 * distance(gradients(dequantized(folder, file, columns)), plain)
    error = distance(gradients(ours(file)), plain)
    print(f"{error:.4f}, with a tolerance of {tolerance:.4f}")
    assert error < tolerance

    # It is tight enough to show the loss of either gradient.
    backward = Layer.backward
    for kept in ((0, 1), (1, 0)):
        monkeypatch.setattr(Layer, "backward", lambda *a, k=kept: [g * f for g, f in zip(backward(*a), k, strict=True)])
        assert distance(gradients(ours(file)), plain) > tolerance


def test_the_model_has_no_floats_for_its_routed_experts(tiny_folder):
    model, stock = ours(tiny_folder, quantize="q8_0"), stock_model(tiny_folder)
    assert type(model) is type(stock)
    assert model.state_dict().keys() == {name for name in stock.state_dict() if ".experts." not in name}
    assert model.lm_head.weight is model.model.embed_tokens.weight
    tokens = TOKENS[0].tolist()
    np.testing.assert_array_equal(logits_of(copy.deepcopy(model), tokens), logits_of(model, tokens))
    assert model.generate(TOKENS[:1], max_new_tokens=3, min_new_tokens=3).shape == (1, 51)


def test_saving_a_merged_model_warns_of_its_missing_experts(tiny_folder, tmp_path):
    with pytest.warns(UserWarning, match="without its routed experts"):
        with_random_adapter(ours(tiny_folder, device=torch.device("cpu"))).merge_and_unload().save_pretrained(tmp_path)


@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16], ids=str)
@pytest.mark.parametrize("family", ["granitemoe", "deepseek_v3"])
def test_stock_trainer_and_peft_learn_and_save(family, dtype, tmp_path):
    folder = save_tiny(tmp_path / "model", family)
    config = peft.LoraConfig(task_type="CAUSAL_LM", target_modules="all-linear")
    model = peft.get_peft_model(ours(folder, dtype=dtype), config)
    arguments = transformers.TrainingArguments(
        tmp_path / "run",
        max_steps=12,
        learning_rate=1e-2,
        logging_steps=1,
        activation_checkpointing=True,
        use_cpu=True,
        disable_tqdm=True,
    )
    trainer = transformers.Trainer(model, arguments, train_dataset=[{"input_ids": t, "labels": t} for t in TOKENS])
    trainer.train()
    losses = [entry["loss"] for entry in trainer.state.log_history if "loss" in entry]
    assert losses[-1] < 0.8 * losses[0]
    if dtype == torch.float32:
        loaded = peft.PeftModel.from_pretrained(stock_model(folder), tmp_path / "run/checkpoint-12")
        tokens = TOKENS[0].tolist()
        assert errors_by_token(logits_of(loaded, tokens), logits_of(model.eval(), tokens)).max() < 1e-4


@pytest.mark.parametrize(
    ("options", "words"),
    [({"dtype": "bf16"}, "dtype must be"), ({"quantize": "q9"}, "q4_k"), ({"device": "cuda:99"}, "GPU|cuda:0")],
)
def test_bad_arguments_are_refused(tiny_folder, options, words):
    with pytest.raises(KTransformersError, match=words):
        ours(tiny_folder, **options)
