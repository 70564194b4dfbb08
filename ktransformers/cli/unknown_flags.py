"""Says what to do about each flag that a command does not have."""

from collections.abc import Iterator, Mapping
from typing import Any

from typer.core import TyperGroup

from ktransformers.cli.other_engines import Advice, advice_for, flag_in, is_theirs

_HELP = {"-h": False, "--help": False}
_TYPO = 0.85  # at difflib's usual 0.6, --max-model-len is close to --max-tokens

Flags = Mapping[str, bool]  # whether each takes a value


class ExplainingGroup(TyperGroup):
    """It looks ahead of the parser, which stops at the first such flag, and reads -ngl as -n -g -l.

    Contexts and commands are Any, since only some releases of typer take their classes from click.
    """

    def parse_args(self, ctx: Any, args: list[str]) -> list[str]:
        if args and not ctx.resilient_parsing:
            if args[0] == "run":
                ctx.fail("No such command 'run'. Use `kt chat MODEL`.")
            if is_theirs(args[0]) and args[0] != "-v":
                ctx.fail(f"No such option: {flag_in(args[0])}. Start with a command and a model: kt serve MODEL")
        return super().parse_args(ctx, args)

    def resolve_command(self, ctx: Any, args: list[str]) -> Any:
        name, command, rest = super().resolve_command(ctx, args)
        if name and command and not ctx.resilient_parsing:
            flags = {each: _flags_of(its) for each, its in self.commands.items()}
            takes_a_model = any(parameter.name == "model" for parameter in command.params)
            unknown = dict.fromkeys(_unknown(rest, flags[name]))
            advice = {flag: advice_for(flag, name) if takes_a_model else None for flag in unknown}
            if lines := [_explained(flag, advice[flag], name, flags) for flag in unknown]:
                command.context_class(command, info_name=name, parent=ctx).fail("\n       ".join(lines))
        return name, command, rest


def _flags_of(command: Any) -> Flags:
    options = [option for option in command.params if option.param_type_name == "option"]
    return _HELP | {
        flag: not (option.is_flag or option.count) for option in options for flag in option.opts + option.secondary_opts
    }


def _unknown(arguments: list[str], own: Flags) -> Iterator[str]:
    rest = iter(arguments)
    for argument in rest:
        if argument == "--":
            return
        if own.get(argument):
            next(rest, None)
        elif (flag := flag_in(argument)) and flag not in own:
            yield flag


def _explained(flag: str, advice: Advice | None, command: str, flags: Mapping[str, Flags]) -> str:
    if (spelled := flag.replace("_", "-")) in flags[command]:
        cure = f"Use {spelled}."
    elif advice and advice.ours in flags[command]:
        cure = f"Use {advice.ours}. {advice.note}"
    elif advice and not advice.ours:
        cure = advice.note
    elif others := [f"`kt {name}`" for name, its in flags.items() if (advice.ours if advice else spelled) in its]:
        cure = f"{f'Ours is {advice.ours}, which' if advice else 'It'} is only for {', '.join(others)}."
    elif meant := _mistyped(spelled, flags[command]):
        cure = f"Did you mean {meant}?"
    else:
        cure = "" if flag.startswith("--") else "If it is text, put -- before it."
    return f"No such option: {flag}. {cure}".rstrip()


def _mistyped(flag: str, own: Flags) -> str | None:
    from difflib import get_close_matches

    word, words = flag.lstrip("-"), {name.lstrip("-"): name for name in own}
    close = get_close_matches(word, words, 1, _TYPO) or [other for other in words if sorted(other) == sorted(word)]
    return words[close[0]] if close else None
