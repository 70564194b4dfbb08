"""A model with a LoRA adapter from PEFT, and its optimizer."""

import math
import re
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

import peft
import torch
from torch import Tensor
from torch.nn.functional import cross_entropy

from ktransformers.errors import GenerationError
from ktransformers.loading.training import LOSS_CHUNK_TOKENS
from ktransformers.training.arguments import TrainingArguments, micro_batches
from ktransformers.training.examples import Example

_MAX_GRAD_NORM = 1.0
_MOMENTS = ("exp_avg", "exp_avg_sq")
# No gradient reaches an indexer, and LoRA cannot adapt DeepSeek-V4's grouped o_a_proj.
_TARGET = re.compile(r".*\.layers\.\d+\.(?!.*(?:indexer|o_a_proj))((?:\w+_attn|mlp|block_sparse_moe)\..*proj.*)")
TOWERS = r".*\.(visual|vision_tower|audio_tower)\..*"


def target_modules(model: Any) -> list[str]:
    """The attention's, the dense and the shared experts' linears. Given a bare name such as down_proj, or a regular
    expression, PEFT would take in the routed experts too, once the adapter is loaded into a stock model."""
    linears = (name for name, module in model.named_modules() if isinstance(module, torch.nn.Linear))
    return sorted(
        {found[1] for name in linears if (found := _TARGET.fullmatch(name)) and not re.fullmatch(TOWERS, name)}
    )


class LoraTrainer:
    def __init__(self, base: Any, args: TrainingArguments) -> None:
        self._base, self._args = base, args
        torch.manual_seed(args.seed)
        config = peft.LoraConfig(
            task_type="CAUSAL_LM", r=args.rank, lora_alpha=2 * args.rank, target_modules=target_modules(base)
        )
        self.model = peft.get_peft_model(base, config).train()
        if base.config.get_text_config() is not base.config:
            # The stock model has its towers, whose modules have the same names.
            self.model.peft_config["default"].exclude_modules = TOWERS
        base.activation_checkpointing_enable({"use_reentrant": False})
        self._parameters = {name: value for name, value in self.model.named_parameters() if value.requires_grad}
        self._optimizer = torch.optim.AdamW(self._parameters.values(), args.learning_rate, weight_decay=0)

    def train_step(self, step: int, batch: Sequence[Example]) -> float:
        """Returns the mean loss of the batch's unmasked tokens, from before the update."""
        torch.manual_seed((self._args.seed << 32) + step)  # for a model with dropout
        count = sum(int(example.loss_mask.sum()) for example in batch)
        loss = sum(self._accumulate_gradients(group, count) for group in micro_batches(batch))
        norm = float(torch.nn.utils.clip_grad_norm_(self._parameters.values(), _MAX_GRAD_NORM))
        if not math.isfinite(loss + norm):
            cure = "Lower --learning-rate, and add --overwrite." if step else "Check the model with `kt doctor MODEL`."
            raise GenerationError(f"Step {step + 1} gave a NaN or an infinity, and was not applied. {cure}")
        self._optimizer.param_groups[0]["lr"] = self._args.learning_rate_at(step)
        self._optimizer.step()
        self._optimizer.zero_grad()
        return loss

    def evaluate(self, examples: Sequence[Example]) -> float:
        """The mean loss of the unmasked tokens, without dropout."""
        self.model.eval()
        with torch.no_grad():
            chunks = (chunk for group in micro_batches(examples) for chunk in _chunks(*self._hidden_and_targets(group)))
            loss = sum(self._summed_loss(*chunk).item() for chunk in chunks)
        self.model.train()
        return loss / sum(int(example.loss_mask.sum()) for example in examples)

    def state(self) -> dict[str, Tensor]:
        state: dict[str, Tensor] = {}
        for name, value in self._parameters.items():
            state |= {name: value.detach(), **{f"{name}.{key}": self._optimizer.state[value][key] for key in _MOMENTS}}
        return state

    def restore(self, state: Mapping[str, Tensor], steps: int) -> None:
        for name, value in self._parameters.items():
            value.data.copy_(state[name])
            moments = {key: torch.empty_like(value).copy_(state[f"{name}.{key}"]) for key in _MOMENTS}
            self._optimizer.state[value] = {"step": torch.tensor(float(steps)), **moments}

    def _accumulate_gradients(self, group: Sequence[Example], count: int) -> float:
        hidden, targets = self._hidden_and_targets(group)
        loss, gradients = 0.0, list[Tensor]()
        for rows, own in _chunks(hidden.detach(), targets):
            part = self._summed_loss(rows.requires_grad_(), own) / count
            gradients += torch.autograd.grad(part, rows)
            loss += part.item()
        hidden.backward(torch.cat(gradients))
        return loss

    def _hidden_and_targets(self, group: Sequence[Example]) -> tuple[Tensor, Tensor]:
        """The last hidden state before each unmasked token, and that token."""
        # With right padding and causal attention, no attention mask is needed.
        shape = len(group), len(group[0].tokens)
        tokens, loss_mask = torch.zeros(shape, dtype=torch.long), torch.zeros(shape, dtype=torch.bool)
        for row, example in enumerate(group):
            for table, own in zip((tokens, loss_mask), example, strict=True):
                table[row, : len(own)] = torch.from_numpy(own)
        tokens, loss_mask = tokens.to(self._base.device), loss_mask[:, 1:].to(self._base.device)
        hidden = self._base.model(input_ids=tokens[:, :-1], use_cache=False).last_hidden_state
        return hidden[loss_mask], tokens[:, 1:][loss_mask]

    def _summed_loss(self, hidden: Tensor, targets: Tensor) -> Tensor:
        logits = self._base.lm_head(hidden).float() / getattr(self._base.config, "logits_scaling", 1)
        cap = getattr(self._base.config.get_text_config(), "final_logit_softcapping", None)
        return cross_entropy(cap * torch.tanh(logits / cap) if cap else logits, targets, reduction="sum")


def _chunks(hidden: Tensor, targets: Tensor) -> Iterator[tuple[Tensor, Tensor]]:
    """All the logits at once would take more memory than every other activation."""
    return zip(hidden.split(LOSS_CHUNK_TOKENS), targets.split(LOSS_CHUNK_TOKENS), strict=True)
