"""The tokens that structure a conversation, by their text, because many models' files describe them wrongly."""

from collections.abc import Collection

_END_OF_TURN = (
    *("<|im_end|>", "<|endoftext|>"),  # Qwen, Kimi and many others
    *("<|eot_id|>", "<|eom_id|>", "<|end_of_text|>"),  # Llama 3
    *("<\uff5cend\u2581of\u2581sentence\uff5c>", "<|EOT|>"),  # DeepSeek
    *("[EOS]", "[EOT]"),  # Kimi
    *("<|return|>", "<|call|>"),  # gpt-oss
    "[e~[",  # MiniMax
    *("<|eot|>", "<|eom|>"),  # Llama 4
    "<end_of_turn>",  # Gemma
)
# GLM has no end marker: it stops by starting the next speaker's turn.
_GLM_SPEAKERS = ("<|user|>", "<|observation|>")
# Gemma 4 ends a turn that has calls by beginning their result.
_GEMMA_ENDS = ("<turn|>", "<|tool_response>", "<eos>")
# gpt-oss writes several messages in one turn, and ends each but the last with <|end|>.
_HARMONY = ("<|start|>", "<|channel|>", "<|constrain|>", "<|message|>", "<|end|>")
_THINKING = ("<think>", "</think>", "<|channel>", "<channel|>", "[THINK]", "[/THINK]", "<mm:think>", "</mm:think>")
DSML = "\uff5cDSML\uff5c"  # begins the name of every tag in DeepSeek's calls


def ends_of_turn(tokens: Collection[str]) -> list[str]:
    speakers = _GLM_SPEAKERS if all(name in tokens for name in _GLM_SPEAKERS) else ()
    gemma = _GEMMA_ENDS if "<turn|>" in tokens else ()
    return [name for name in (*_END_OF_TURN, *speakers, *gemma) if name in tokens]


def within_a_turn(tokens: Collection[str]) -> list[str]:
    """These never end a turn, and stay in the text: without them the reasoning would run into the answer."""
    harmony = _HARMONY if "<|channel|>" in tokens and "<|return|>" in tokens else ()
    return [name for name in (*_THINKING, *harmony) if name in tokens]
