"""The tags that each family writes around its reasoning."""

from typing import NamedTuple


class ThinkTags(NamedTuple):
    start: str
    end: str
    gap: str = ""  # between the end and the answer, where the tags have lines of their own
    strays: bool = False  # the model may write either tag in the middle of its answer too

    def closed(self, prompt: str) -> str:
        """A prompt that ends with the start, as if the model had had nothing to think."""
        return (
            f"{prompt.rstrip()}{self.gap}{self.end}{self.gap}" if self.gap and prompt[-1] == "\n" else prompt + self.end
        )


THINK = ThinkTags("<think>", "</think>", gap="\n\n")
MINIMAX = ThinkTags("<mm:think>", "</mm:think>", strays=True)  # from M3 on
THINK_TAGS = (
    ThinkTags("<|channel>thought", "<channel|>", strays=True),  # Gemma 4
    ThinkTags("[THINK]", "[/THINK]"),  # Mistral
    MINIMAX,
    THINK,
)


def think_tags_in(template: str) -> ThinkTags:
    return next((tags for tags in THINK_TAGS if tags.end in template), THINK)
