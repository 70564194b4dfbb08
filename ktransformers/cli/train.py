import math
import os
import sys
import time
from collections.abc import Iterable
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from ktransformers.cli.options import Device, Experts, Model, Threads, config_from

if TYPE_CHECKING:
    from ktransformers.training.run import StepReport

_EPOCHS = 3


def train(
    model: Model,
    data: Annotated[Path, typer.Option(metavar="FILE", help="Examples in the chat, Alpaca or ShareGPT shape.")],
    output: Annotated[Path, typer.Option(metavar="FOLDER", help="For the checkpoint, and then the adapter.")],
    steps: Annotated[
        int | None, typer.Option(metavar="N", min=1, help="Optimizer steps.  [default: from --epochs]")
    ] = None,
    epochs: Annotated[
        int | None, typer.Option(metavar="N", min=1, help=f"Passes over the data.  [default: {_EPOCHS}]")
    ] = None,
    batch_size: Annotated[int, typer.Option(metavar="N", min=1, help="Examples in a step.")] = 4,
    learning_rate: Annotated[float, typer.Option(metavar="X", help="The peak learning rate.")] = 5e-4,
    rank: Annotated[int, typer.Option(metavar="N", min=1, max=1024, help="The LoRA rank.")] = 16,
    seed: Annotated[int, typer.Option(metavar="N", min=0, max=2**31 - 1, help="For initialization and shuffling.")] = 0,
    overwrite: Annotated[
        bool, typer.Option("--overwrite", help="Replace an adapter, or another run's checkpoint.")
    ] = False,
    skip_doctor: Annotated[bool, typer.Option("--skip-doctor", help="Do not check the machine first.")] = False,
    threads: Threads = None,
    context: Annotated[
        int | None, typer.Option(metavar="N", help="Maximum tokens in an example.  [default: the model's]")
    ] = None,
    device: Device = "auto",
    quantize: Annotated[
        str | None, typer.Option(metavar="q8_0|q4_k", help="Convert float experts as they load.")
    ] = None,
    experts: Experts = None,
    gpu_layers: Annotated[int | None, typer.Option(metavar="N", help="0, or all of them.")] = None,
    gpu_experts: Annotated[int | None, typer.Option(metavar="N", help="Only 0: experts stay in RAM.")] = None,
) -> None:
    """Fine-tune a LoRA adapter. The same command resumes a run that was stopped."""
    config = config_from(threads, context, device, quantize, experts, gpu_layers, gpu_experts, "f16", "off")
    if steps and epochs:
        raise typer.BadParameter("Give --steps or --epochs, and not both.")
    if not (math.isfinite(learning_rate) and learning_rate > 0):
        raise typer.BadParameter("Give a positive number, such as 0.0002.", param_hint="--learning-rate")
    # torch's threads and ours take turns on the same cores, so neither may spin for long.
    os.environ.setdefault("GOMP_SPINCOUNT", "10000")

    from kt_machine.machine import Machine
    from ktransformers.cli.checking import check_for_training
    from ktransformers.training.data import read_conversations
    from ktransformers.training.libraries import check_libraries

    conversations, machine = read_conversations(data := data.expanduser()), Machine()
    check_libraries(machine)
    if not skip_doctor:
        config = check_for_training(machine, config)

    from ktransformers.cli.loading import show_warnings, weights_progress
    from ktransformers.training.output import Output

    show_warnings()
    with (folder := Output(output.expanduser(), overwrite)).claimed():
        from ktransformers.training.arguments import TrainingArguments
        from ktransformers.training.run import Run

        args = TrainingArguments(steps or 0, batch_size, learning_rate, rank, seed)
        run = Run(model, config, machine, data, conversations, args, epochs or _EPOCHS, folder)
        print(*run.lines(), sep="\n", file=sys.stderr)
        with weights_progress(sum(packing.stored_bytes for packing in run.plan.packings)) as advance:
            trainer = run.load(advance)
        try:
            _show(run.train(trainer), run.steps_done, run.args.steps)
        except KeyboardInterrupt:
            print("Stopped. The same command goes on from the last checkpoint.", file=sys.stderr)
            raise typer.Exit(130) from None
    print(f"The adapter is in {folder.folder}. `kt serve` takes it as --lora NAME={folder.folder}")


def _show(reports: "Iterable[StepReport]", done: int, total: int) -> None:
    """A bar on a terminal, and a line for each step in a log."""
    from rich.console import Console
    from rich.progress import BarColumn, MofNCompleteColumn, Progress, TimeRemainingColumn

    columns = "Training", BarColumn(), MofNCompleteColumn(), "{task.description}", TimeRemainingColumn()
    with Progress(
        *columns, console=Console(stderr=True), disable=not sys.stderr.isatty(), speed_estimate_period=3600
    ) as bar:
        task, start, tokens = bar.add_task("", total=total, completed=done), time.monotonic(), 0
        for report in reports:
            tokens += report.tokens
            text = f"loss {report.loss:.4f}  {tokens / (time.monotonic() - start):,.1f} tokens/s"
            bar.update(task, completed=report.step, description=text)
            if bar.disable:
                print(f"step {report.step}/{total}  {text}", file=sys.stderr, flush=True)
