"""The `kt` command. It imports only the standard library until it knows that the doctor is not what is wanted."""

import os
import sys

from ktransformers.errors import KTransformersError


def main() -> None:
    # numpy does no heavy work here, and its idle threads would spin on our cores.
    os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")
    os.environ.setdefault("TOKENIZERS_PARALLELISM", "false")
    if sys.argv[1:2] == ["doctor"]:
        from doctor import command

        sys.exit(command.main(sys.argv[2:], "kt doctor"))
    try:
        from ktransformers.cli.app import app

        app(prog_name="kt")
    except KTransformersError as error:
        sys.exit(f"error: {error}")
    except Exception as error:
        from doctor.gates import explain_import

        if (explanation := explain_import(error)) is None:
            raise
        sys.exit(f"error: {explanation}")
