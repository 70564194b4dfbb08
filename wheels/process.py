"""Running tools apart from the caller's environment."""

import os
import shlex
import subprocess
from collections.abc import Mapping
from pathlib import Path

from wheels.targets import Failure

# How a machine reaches its package index. Nothing else is passed on.
_NETWORK = (
    *(f"PIP_{name}" for name in ("INDEX_URL", "EXTRA_INDEX_URL", "FIND_LINKS", "TRUSTED_HOST", "CERT", "PROXY")),
    *(f"PIP_{name}" for name in ("CLIENT_CERT", "CONFIG_FILE", "CACHE_DIR", "DEFAULT_TIMEOUT", "TIMEOUT")),
    *(case(f"{name}_proxy") for name in ("http", "https", "all", "no") for case in (str.lower, str.upper)),
    *("SSL_CERT_FILE", "SSL_CERT_DIR", "REQUESTS_CA_BUNDLE", "HOME", "XDG_CACHE_HOME", "XDG_CONFIG_HOME", "NETRC"),
)
BARE = {"PATH": "/usr/bin:/bin", "LC_ALL": "C.UTF-8", "TZ": "UTC"}


def online() -> dict[str, str]:
    passed = {name: os.environ[name] for name in _NETWORK if name in os.environ}
    return BARE | passed | {"PIP_DISABLE_PIP_VERSION_CHECK": "1", "PIP_ROOT_USER_ACTION": "ignore", "PIP_USER": "0"}


def run(*command: object, env: Mapping[str, str] = BARE, cwd: Path = Path("/")) -> str:
    """Returns stdout. The output is shown only on a failure."""
    words = [str(word) for word in command]
    try:
        result = subprocess.run(
            words, env=env, cwd=cwd, stdin=subprocess.DEVNULL, capture_output=True, errors="replace", umask=0o022
        )
    except OSError as error:
        raise Failure(f"Cannot run {words[0]}: {error.strerror}.") from None
    if result.returncode:
        output = (result.stdout + result.stderr)[-20_000:]
        raise Failure(f"`{shlex.join(words):.300}` ended with status {result.returncode}:\n{output}")
    return result.stdout
