"""A command's requests to a running server."""

import json
import os
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import httpx

from ktransformers.cli.chat.answer import printable
from ktransformers.errors import GenerationError, MachineError


class Connection:
    def __init__(self, url: str, api: str) -> None:
        """`api` is what the server is expected to speak."""
        self._api = api
        self.url = url.rstrip("/").removesuffix("/v1")
        key = os.environ.get("KT_API_KEY", "").strip()
        if not (key.isascii() and key.isprintable()):
            raise MachineError("KT_API_KEY has a character that is not printable ASCII. Set it to the server's key.")
        self._headers = {"authorization": f"Bearer {key}"} if key else {}

    @contextmanager
    def request(self, method: str, route: str, body: object = None) -> Iterator[httpx.Response]:
        timeout = httpx.Timeout(10, read=None)  # a long prompt can take minutes
        try:
            with httpx.stream(
                method, f"{self.url}/{route}", json=body, timeout=timeout, headers=self._headers
            ) as response:
                if response.status_code == 401:
                    raise MachineError(f"{self.url} wants its API key. Put that in KT_API_KEY.")
                if response.is_error:
                    raise server_error(json.loads(response.read()))
                yield response
        except (httpx.HTTPError, httpx.InvalidURL, UnicodeEncodeError) as error:
            raise MachineError(f"Cannot reach {self.url}: {error}. Check the address, or start `kt serve`.") from None
        except (ValueError, LookupError, TypeError, AttributeError):
            raise MachineError(
                f"{self.url} does not speak {self._api}. Give the address that `kt serve` prints."
            ) from None


def server_error(body: Any) -> GenerationError:
    error = body["error"]
    return GenerationError(printable(error if isinstance(error, str) else error["message"]))
