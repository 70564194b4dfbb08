"""-h, completion, and what is said of flags that a command does not have."""

import os
import re
import subprocess
from pathlib import Path

import pytest
from typer.main import get_command
from typer.testing import CliRunner

from doctor import command as doctor
from ktransformers.cli import other_engines
from ktransformers.cli.app import app
from support.commands import KT, kt

FLAGS = {
    name: {flag for parameter in command.params for flag in parameter.opts if flag.startswith("-")}
    for name, command in get_command(app).commands.items()
}


@pytest.mark.parametrize("command", ["", *FLAGS])
def test_h_is_help(command):
    result = CliRunner().invoke(app, [*command.split(), "-h"])
    assert (result.exit_code, "-h, --help" in result.output) == (0, True)


@pytest.mark.parametrize(
    ("line", "advice"),
    [
        ("serve m --max-model-len=4096", r"--max-model-len\. Use --context\.\n\Z"),
        ("serve -hf a/b -ngl 99 -c4096", r"-hf\. Give a hub id.*\n.*-ngl\. Use --gpu-layers.*\n.*-c\. Use --context"),
        ("serve m --tensor_parallel_size 2", "Leave it out"),
        ("chat m -n 5", "Use --max-tokens"),
        ("bench m -n 5", "Use --generate"),
        ("bench m --temp 1", "Ours is --temperature, which is only for `kt serve`, `kt chat`"),
        ("train m --port 1", "It is only for `kt serve`"),
        ("chat m --top_p 1", "Use --top-p"),
        ("serve m --contxt 4 --prot 1", r"Did you mean --context\?\n.*Did you mean --port\?"),
        ("serve m --max-num-tokens=secret", r"No such option: --max-num-tokens\.\n\Z"),
        ("chat m --system -c --threads 0 -- -n", "threads must be"),
        ("chat m --context 1.5k", "such as 8192 or 32k"),
        ("chat m --lora a/x --lora b/x", "name x is taken"),
        ("chat m --model x", "models of a URL"),
        ("-m x", "Start with a command"),
        ("run x", "kt chat MODEL"),
    ],
)
def test_advice(line, advice):
    result = CliRunner().invoke(app, line.split())
    assert result.exit_code == 2
    assert re.search(advice, result.output), result.output


def test_advice_names_only_flags_that_exist():
    everywhere = set().union(*FLAGS.values())
    for command, table in {"": other_engines._ADVICE, **other_engines._IN_ONE_COMMAND}.items():
        for ours, note in table.values():
            assert {*re.findall(r"--[a-z][a-z-]+", f"{ours} {note}")} <= FLAGS.get(command, everywhere)


def test_the_doctor_has_the_flags_that_are_completed_and_gives_advice_too(capsys):
    with pytest.raises(SystemExit):
        doctor.main(["-h"], "kt doctor")
    assert set(re.findall(r"\[(--\w+)", capsys.readouterr().out)) == FLAGS["doctor"]
    assert not any(map(other_engines.is_theirs, FLAGS["doctor"]))
    assert "Use --lora" in kt("doctor", "--lora-modules", "a=b").stderr


def test_completion_in_bash():
    script = """
        eval "$(_KT_COMPLETE=source_bash kt)"
        offer() { COMP_WORDS=("$@"); COMP_CWORD=$(($# - 1)); _kt_completion kt; echo "${COMPREPLY[*]}"; }
        offer kt ch; offer kt chat m --cont; offer kt serve m --kv-cache i; offer kt chat ./mod; complete -p kt
    """
    env = os.environ | {"PATH": f"{Path(KT).parent}{os.pathsep}{os.environ['PATH']}"}
    *offers, setup = subprocess.check_output(["bash", "-c", script], env=env, text=True).splitlines()
    assert offers == ["chat", "--context", "int8", ""]
    assert "-o default" in setup  # with no offer, bash completes the path
