"""The flags of upstream's server, from 0.2 to 0.7. It parses them with argparse, so the same spellings work here."""

import argparse
import difflib
import re
from collections.abc import Callable, Sequence
from typing import NamedTuple, NoReturn

from ktransformers.errors import RequestError

_BOOLEANS = {"true": True, "yes": True, "on": True, "1": True, "false": False, "no": False, "off": False, "0": False}


def _path(text: str) -> str:
    if not text:
        raise argparse.ArgumentTypeError("the path is empty, perhaps from a variable that is not set")
    return text


def _boolean(text: str) -> bool:
    if text and text.lower() not in _BOOLEANS:
        raise argparse.ArgumentTypeError("give True, False or no value")
    return _BOOLEANS.get(text.lower(), False)  # an empty string is the only false of some upstream releases


class _Flag(NamedTuple):
    type: Callable[[str], object]
    metavar: str
    help: str
    ours: str | None = None  # if it takes the value as it is


_SUPPORTED = {
    "model_path": _Flag(_path, "DIR", "The folder or hub id with the config and the tokenizer"),
    "model_dir": _Flag(_path, "DIR", "The same, if there is no --model_path"),
    "gguf_path": _Flag(_path, "PATH", "The weights: GGUF, safetensors or a merged checkpoint"),
    "optimize_config_path": _Flag(_path, "FILE", "A rule file, which is read as placement only"),
    "device": _Flag(str, "cpu|cuda[:N]", "Where to compute. A rule file comes before any but cpu"),
    "cache_lens": _Flag(int, "N", "The context, up to the model's own"),
    "cpu_infer": _Flag(int, "N", "Compute threads", "--threads"),
    "host": _Flag(str, "ADDRESS", "The address to listen on, by default 127.0.0.1", "--host"),
    "port": _Flag(int, "N", "The port, by default 10002", "--port"),
    "api_key": _Flag(str, "KEY", "The key that every route but /health asks for"),
    "model_name": _Flag(str, "NAME", "The served model's id", "--name"),
    "max_new_tokens": _Flag(int, "N", "For requests that give none", "--max-tokens"),
    "temperature": _Flag(float, "X", "For requests that give none", "--temperature"),
    "top_p": _Flag(float, "X", "For requests that give none", "--top-p"),
    "top_k": _Flag(int, "N", "For requests that give none", "--top-k"),
    "repetition_penalty": _Flag(float, "X", "For requests that give none", "--repetition-penalty"),
    "force_think": _Flag(_boolean, "True|False", "Begin each chat answer with <think>"),
    "web_cross_domain": _Flag(_boolean, "True|False", "Let any web page call the server"),
}
RENAMED = {name: flag.ours for name, flag in _SUPPORTED.items() if flag.ours}

_IGNORED_BECAUSE = {
    "it does nothing upstream either": "total_context max_response_tokens",
    "there is one engine, which always batches requests": "backend_type type sched_strategy",
    "the engine sizes its own batches": "max_batch_size batch_size",
    "the engine sizes the steps of a prompt": "chunk_size chunk_prefill_size max_chunk_size",
    "the family is read from the model": "architectures",
    "a GPU uses CUDA graphs whenever they pass its self-test": "use_cuda_graph no-use_cuda_graph",
    "there is no web page, but any client of OpenAI's or Ollama's API can connect": "web",
    "each request can give its own": "frequency_penalty presence_penalty system_prompt json_mode",
    "several GPUs share the layers by their free memory": "tp gpu_split",
    "drafts need no model": "draft_model_path draft_gguf_path draft_model_dir no_draft_scale ngram_decoding",
    "only `kt serve --kv-cache int8` makes the KV cache smaller, on the CPU": "cache_8bit cache_q4",
    "the KV cache's size follows from --cache_lens": (
        "paged page_size memory_gpu_only utilization_percentage cpu_memory_size_GB kvc2_config_dir"
    ),
    "the log goes to stderr": "log_dir log_file log_level backup_count print_timings",
    "there is no database, and no Assistants API": (
        "db_type db_host db_port db_name db_pool_size db_database user_secret_key user_algorithm file_upload_dir "
        "assistant_store_dir"
    ),
    "sampling has no such setting": "smoothing_factor dynamic_temperature top_a skew typical healing ban_strings",
    "the model's config decides that": "length rope_scale rope_alpha experts_per_token",
    "it has no counterpart here": (
        "q4_gguf_path no_flash_attn low_mem load_q4 fast_safetensors modes mode username botname response_chunk "
        "no_code_formatting amnesia prompt_file"
    ),
}
IGNORED = {name: reason for reason, names in _IGNORED_BECAUSE.items() for name in names.split()}
_TLS = ("ssl_keyfile", "ssl_certfile")
_INNER_FLAG = re.compile(rf"--(?:{'|'.join((*_SUPPORTED, *IGNORED, *_TLS))})(?=[\s=])|(?<=\s)--[a-z_-]+(?=[\s=])")


class _Parser(argparse.ArgumentParser):
    def error(self, message: str) -> NoReturn:
        # argparse would repeat a value that it refuses, or that of an ambiguous --a=KEY.
        raise RequestError(
            re.sub(r"""(?s)=.*(?= could match)|(?:(?<= value):|(?<= argument)) ['"].*""", "", message) + "."
        )


def parse(arguments: Sequence[str]) -> argparse.Namespace:
    """A flag that was not given is None. An unknown flag's value may be a secret, so no error shows it."""
    given, strays = _parser().parse_known_args(arguments)
    if strays:
        raise RequestError(_unknown_argument_message(strays[0]))
    for name in _SUPPORTED:  # whose values are printed
        if name != "api_key" and (inner := _INNER_FLAG.search(str(getattr(given, name)))):
            raise RequestError(
                f"The value of --{name} runs on into {inner[0]}. Close its quotes, and put a plain space before "
                "each flag."
            )
    if tls := next((name for name in _TLS if getattr(given, name)), None):
        raise RequestError(
            f"--{tls} asks for TLS, which this server lacks, and ignoring it would send requests in the clear. "
            "Leave out --ssl_keyfile and --ssl_certfile, and put a proxy such as nginx in front."
        )
    if not (given.model_path or given.model_dir or given.gguf_path):
        raise RequestError("No model is named. Give --gguf_path with its weights, and --model_path with its config.")
    return given


def _parser() -> _Parser:
    parser = _Parser(
        prog="ktransformers",
        usage="%(prog)s --model_path DIR --gguf_path PATH [FLAGS]",
        description="Serve a model with upstream KTransformers' flags. It prints the `kt serve` line that it runs.",
        epilog="Upstream's other flags are accepted, and each is named as ignored.",
    )
    for name, flag in _SUPPORTED.items():
        # Upstream's --force_think took a value at first, and none later.
        count, alone = ("?", True) if flag.type is _boolean else (None, None)
        parser.add_argument(f"--{name}", type=flag.type, metavar=flag.metavar, help=flag.help, nargs=count, const=alone)
    parser.add_argument(
        "--no-force_think", dest="force_think", action="store_const", const=False, help=argparse.SUPPRESS
    )
    for name in (*IGNORED, *_TLS):
        parser.add_argument(f"--{name}", dest=name, nargs="?", const=True, help=argparse.SUPPRESS)
    return parser


def _unknown_argument_message(argument: str) -> str:
    flag = re.match(r"--([\w-]+)", argument)
    if not flag:
        return (
            "An argument belongs to no flag. Put each value after its flag, quote a value that has spaces, "
            "and leave no space after a backslash that ends a line."
        )
    known = [*_SUPPORTED, *IGNORED]
    if flag[1] in known:
        return f"{flag[0]} and its value are one argument. Put = between them, or take away the quotes around both."
    if glued := re.match(r"--(?:api[-_]?key|user_secret_key)(?=[\w-])", argument):
        return f"{glued[0]} runs on into its value. Put a space or = between them."
    if close := difflib.get_close_matches(flag[1], known, n=1, cutoff=0.8):
        return f"Upstream's server has no flag {flag[0]}. Did you mean --{close[0]}?"
    return f"Upstream's server has no flag {flag[0]}. Leave it out. If it is a flag of `kt serve`, use that command."
