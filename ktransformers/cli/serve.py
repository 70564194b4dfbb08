import sys
from typing import TYPE_CHECKING, Annotated

import typer

from ktransformers.cli.options import (
    Context,
    Device,
    Experts,
    GpuExperts,
    GpuLayers,
    Model,
    Quantize,
    Threads,
    settings_from,
)
from ktransformers.errors import MachineError

if TYPE_CHECKING:
    from doctor.facts.machine import Machine


def serve(
    model: Model,
    host: Annotated[str, typer.Option(metavar="ADDRESS", help="The address to listen on.")] = "127.0.0.1",
    port: Annotated[int, typer.Option(metavar="N", min=0, max=65535, help="The port; 0 takes a free one.")] = 10002,
    skip_doctor: Annotated[bool, typer.Option("--skip-doctor", help="Do not check the machine first.")] = False,
    threads: Threads = None,
    context: Context = None,
    device: Device = "auto",
    quantize: Quantize = None,
    experts: Experts = None,
    gpu_layers: GpuLayers = None,
    gpu_experts: GpuExperts = None,
) -> None:
    """Serve a model over OpenAI's API."""
    from ipaddress import ip_address

    from doctor.facts.machine import Machine
    from ktransformers.server.listener import listen, url_of

    settings, machine = settings_from(threads, context, device, quantize, experts, gpu_layers, gpu_experts), Machine()
    with listen(host, port) as listener:
        if not skip_doctor:
            _check_machine(machine)
        if not ip_address(listener.getsockname()[0]).is_loopback:
            _say(
                f"warning: Anyone who can reach {host} can use this server. Put a proxy with authentication before it."
            )

        from ktransformers.cli.loading import loaded

        with loaded(model, settings, machine) as result:
            from ktransformers.server.run import run_server

            run_server(
                result.service, result.summary.placement, listener, lambda: _say(f"Ready at {url_of(listener)}/v1")
            )


def _check_machine(machine: "Machine") -> None:
    from doctor.examine import FOR_SERVING
    from doctor.gates import faults_in
    from doctor.report import Page

    faults = Page(sys.stderr).findings(faults_in(FOR_SERVING, machine).items())
    if any(fault.status == "fail" for fault in faults):
        raise MachineError("This machine cannot serve until that is mended. --skip-doctor tries anyway.")
    if not faults:
        _say(f"doctor   no faults in {len(FOR_SERVING)} checks")


def _say(line: str) -> None:
    print(line, file=sys.stderr, flush=True)
