"""One of a response's choices, whole or as the pieces of a stream."""

from functools import partial

from ktransformers.chat.reply import Part, joined, text_of
from ktransformers.engine.request import Logprobs
from ktransformers.frontend.generation import UNSCORED, Generation, TokenLogprobs
from ktransformers.server.wire import Json, TokenBytes, bytes_of, call_id, token_logprobs


class CompletionChoice:
    id_prefix, whole_object, chunk_object = "cmpl", "text_completion", "text_completion"

    def __init__(self, index: int, generation: Generation, token_bytes: TokenBytes) -> None:
        self.index, self.generation, self._token_bytes = index, generation, token_bytes
        self._offset = 0

    def opening(self) -> list[Json]:
        return []

    def piece(self, part: Part) -> Json:
        return self._choice({"text": part.text if part.kind == "text" else ""})

    def closing(self) -> Json:
        return self._choice({"text": ""}, is_last=True)

    def whole(self, parts: list[Part]) -> Json:
        return self._choice({"text": text_of(joined(parts))}, is_last=True)

    def _choice(self, content: Json, is_last: bool = False) -> Json:
        generation = self.generation
        logprobs = None if self._token_bytes is None else self._logprobs(generation.new_logprobs())
        finish_reason = generation.finish_reason if is_last else None
        return {"index": self.index, **content, "logprobs": logprobs, "finish_reason": finish_reason}

    def _logprobs(self, scored: list[TokenLogprobs]) -> Json:
        def text(token: int) -> str:
            return bytes_of(self._token_bytes, token).decode(errors="backslashreplace")

        def likeliest(token: int, found: Logprobs) -> Json:
            by_text: Json = {}
            for id, value in (*found.top, (token, found.chosen)):
                by_text.setdefault(text(id), value)  # of tokens that are spelled alike, the likeliest
            return by_text

        def characters(token: int) -> int:
            return sum(byte & 0xC0 != 0x80 for byte in bytes_of(self._token_bytes, token))

        if scored and scored[0][1] is UNSCORED:  # its prompt may begin with a BOS, which the text lacks
            self._offset = len(self.generation.echo) - sum(map(characters, self.generation.prompt))
        offsets = []
        for token, _ in scored:
            offsets.append(max(0, self._offset))
            self._offset += characters(token)
        return {
            "tokens": [text(token) for token, _ in scored],
            "token_logprobs": [None if found is UNSCORED else found.chosen for _, found in scored],
            "top_logprobs": [None if pair[1] is UNSCORED else partial(likeliest, *pair) for pair in scored],
            "text_offset": offsets,
        }


class ChatChoice(CompletionChoice):
    id_prefix, whole_object, chunk_object = "chatcmpl", "chat.completion", "chat.completion.chunk"
    _calls = 0

    def opening(self) -> list[Json]:
        return [self._choice({"delta": {"role": "assistant", "content": ""}})]

    def piece(self, part: Part) -> Json:
        delta: Json
        if part.kind == "progress":
            delta = {}
        elif part.kind == "call":
            self._calls += 1
            delta = {"tool_calls": [{"index": self._calls - 1, **_call(part.text, "")}]}
        elif part.kind == "arguments":
            delta = {"tool_calls": [{"index": self._calls - 1, "function": {"arguments": part.text}}]}
        else:
            delta = {"content" if part.kind == "text" else "reasoning_content": part.text}
        return self._choice({"delta": delta})

    def closing(self) -> Json:
        return self._choice({"delta": {}}, is_last=True)

    def whole(self, parts: list[Part]) -> Json:
        blocks = joined(parts)
        message: Json = {"role": "assistant", "content": text_of(blocks), "refusal": None}
        if reasoning := text_of(blocks, "reasoning"):
            message["reasoning_content"] = reasoning
        if calls := [_call(block.text, block.arguments) for block in blocks if block.kind == "call"]:
            message |= {"content": message["content"] or None, "tool_calls": calls}
        return self._choice({"message": message}, is_last=True)

    def _logprobs(self, scored: list[TokenLogprobs]) -> Json:
        return {"content": token_logprobs(self._token_bytes, scored), "refusal": None}


def _call(name: str, arguments: str) -> Json:
    return {"id": call_id(), "type": "function", "function": {"name": name, "arguments": arguments}}
