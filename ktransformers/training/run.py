"""One run of `kt train`, from its checked data to its adapter."""

import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import NamedTuple

import torch

from kt_machine.formatting import format_bytes, plural
from kt_machine.machine import Machine
from ktransformers.backends.cpu.packing import bytes_by_format
from ktransformers.chat.chat_format import ChatFormat
from ktransformers.chat.prompt.template import ChatTemplate
from ktransformers.checkpoint.lora.fingerprint import adapter_fingerprint
from ktransformers.config import EngineConfig
from ktransformers.errors import MachineError, ModelError
from ktransformers.loading.training import open_for_training, plan_training
from ktransformers.tokenizer.tokenizer import Tokenizer
from ktransformers.training.arguments import MICRO_BATCH_TOKENS, TrainingArguments, steps_in_epoch
from ktransformers.training.data import checked_lines
from ktransformers.training.examples import examples_of
from ktransformers.training.formats import Conversation
from ktransformers.training.hf_config import hf_config_of
from ktransformers.training.identity import identity_of
from ktransformers.training.model import build_model
from ktransformers.training.output import Output
from ktransformers.training.trainer import LoraTrainer

_SECONDS_BETWEEN_CHECKPOINTS = 10
_WORK_PER_CHECKPOINT = 50  # times the seconds that the last one took


class StepReport(NamedTuple):
    step: int  # from 1
    loss: float
    tokens: int


class Run:
    """The constructor raises every error that it can before a weight is read."""

    def __init__(
        self,
        model: str,
        config: EngineConfig,
        machine: Machine,
        data: Path,
        conversations: list[tuple[int, Conversation]],
        args: TrainingArguments,
        epochs: int,
        output: Output,
    ) -> None:
        """If `args.steps` is 0, `epochs` decides the number of steps."""
        self._loader = loader = open_for_training(model, config, machine, hf_config_of)
        checkpoint, graph = loader.checkpoint, loader.base_graph
        tokenizer = Tokenizer.of(checkpoint)
        if fault := ChatTemplate.of(tokenizer).fault:
            raise ModelError(f"{fault} Train the model's instruct version, or put a chat_template.jinja beside it.")
        context = config.context or checkpoint.config.context
        convert = partial(
            examples_of, chat_format=ChatFormat(tokenizer, graph.logits.dim), tokenizer=tokenizer, context=context
        )
        self._examples = [example for _, own in checked_lines(data, conversations, convert) for example in own]
        self.args = replace(args, steps=args.steps or epochs * steps_in_epoch(len(self._examples), args.batch_size))
        self._output = output
        self._masked = sum(not conversation.answers for _, conversation in conversations)
        self._longest = max(len(example.tokens) for example in self._examples)
        tokens = max(self._longest, min(MICRO_BATCH_TOKENS, self._longest * args.batch_size))
        self.plan = plan_training(loader, machine, tokens=tokens, rank=args.rank)

        self._identity = identity_of(self.plan, [conversation for _, conversation in conversations], self.args)
        self.steps_done = output.steps_done(self._identity)
        self._host = loader.start_threads()

    def lines(self) -> list[str]:
        plan, args, sizes = self.plan, self.args, bytes_by_format(self.plan.packings)
        total, learned = (
            sum(map(count, self._examples)) for count in (lambda e: len(e.tokens), lambda e: e.loss_mask.sum())
        )
        rows = {
            "model": f"{self._loader.name} ({plan.checkpoint.config.text('model_type')})",
            "experts": sizes and f"{format_bytes(sum(sizes.values()))} in RAM as {', '.join(sizes)}, frozen",
            "device": f"{'the rest ' if sizes else ''}on {plan.device}, in {str(plan.dtype).removeprefix('torch.')}",
            "kernels": f"{self._host.kernels}, with {plural(self._loader.threads, 'thread')}",
            "data": f"{plural(len(self._examples), 'example')} of up to {self._longest:,} tokens. "
            f"Of all {total:,}, the assistant has {learned:,}",
            "masked": self._masked and f"{plural(self._masked, 'more example')}, with no answer to learn",
            "steps": f"{args.steps:,} of {plural(min(args.batch_size, len(self._examples)), 'example')}, at rank "
            f"{args.rank}" + (f". Resuming after step {self.steps_done:,}" if self.steps_done else ""),
            "memory": plan.memory,
        }
        return [f"{label:<8} {text}" for label, text in rows.items() if text]

    def load(self, advance: Callable[[int], None]) -> LoraTrainer:
        torch.set_num_threads(self._loader.threads)
        with self._explaining_oom("as the model loaded"):
            trainer = LoraTrainer(build_model(self.plan, self._loader.model, self._host, advance), self.args)
            if self.steps_done:
                trainer.restore(self._output.load_checkpoint(), self.steps_done)
        return trainer

    def train(self, trainer: LoraTrainer) -> Iterator[StepReport]:
        due = 0.0
        for step in range(self.steps_done, self.args.steps):
            batch = self.args.batch_at(step, self._examples)
            with self._explaining_oom(f"in step {step + 1}"):
                loss = trainer.train_step(step, batch)
            if (start := time.monotonic()) >= due or step + 1 == self.args.steps:
                self._output.save_checkpoint(trainer.state(), self._identity, step + 1)
                due = start + max(_SECONDS_BETWEEN_CHECKPOINTS, _WORK_PER_CHECKPOINT * (time.monotonic() - start))
            yield StepReport(step + 1, loss, sum(len(example.tokens) for example in batch))
        self._output.save_adapter(trainer.model, partial(adapter_fingerprint, checkpoint=self.plan.checkpoint))

    @contextmanager
    def _explaining_oom(self, when: str) -> Iterator[None]:
        try:
            yield
        except torch.OutOfMemoryError:
            cure = "Stop other programs that use it, or add --device cpu. The run goes on from its last checkpoint."
            raise MachineError(f"{self.plan.device} ran out of memory {when}. {cure}") from None
