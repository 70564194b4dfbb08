"""The little of OpenAI's API that `kt chat` needs, to talk to a running server."""

import json
import os
from collections.abc import Generator, Iterator, Mapping
from contextlib import contextmanager

import httpx

from ktransformers.errors import GenerationError, MachineError


class Client:
    def __init__(self, url: str) -> None:
        self._url = url.rstrip("/").removesuffix("/v1")
        key = os.environ.get("KT_API_KEY", "").strip()
        self._headers = {"authorization": f"Bearer {key}"} if key else {}
        with self._request("GET", "models") as response:
            self._model = json.loads(response.read())["data"][0]["id"]

    def chat(self, messages: list[dict[str, str]], sampling: Mapping[str, float]) -> Generator[str, None, None]:
        body = {"model": self._model, "messages": messages, "stream": True, **sampling}
        with self._request("POST", "chat/completions", body) as response:
            for line in response.iter_lines():
                if not line.startswith("data:") or (data := line.removeprefix("data:").strip()) == "[DONE]":
                    continue
                chunk = json.loads(data)
                if "error" in chunk:
                    raise GenerationError(chunk["error"]["message"])
                for choice in chunk["choices"]:
                    yield choice["delta"].get("content") or ""

    @contextmanager
    def _request(self, method: str, route: str, body: object = None) -> Iterator[httpx.Response]:
        timeout = httpx.Timeout(10, read=None)  # a long prompt can take minutes
        try:
            with httpx.stream(
                method, f"{self._url}/v1/{route}", json=body, timeout=timeout, headers=self._headers
            ) as response:
                if response.status_code == 401:
                    raise MachineError(f"{self._url} wants its API key. Put that in KT_API_KEY.")
                if response.is_error:
                    raise GenerationError(json.loads(response.read())["error"]["message"])
                yield response
        except (httpx.HTTPError, httpx.InvalidURL) as error:
            raise MachineError(f"Cannot reach {self._url}: {error}. Check the address, or start `kt serve`.") from None
        except (ValueError, LookupError, TypeError):
            raise MachineError(
                f"{self._url} does not speak OpenAI's API. Give the address that `kt serve` prints."
            ) from None
