import re
from pathlib import Path

from ktransformers import LLM
from support.tiny import save_tiny


def test_an_ngram_table_is_mapped_without_readahead(tmp_path):
    folder = save_tiny(tmp_path, "qwen4_exp")
    with LLM(folder, threads=1, device="cpu"):
        maps = Path("/proc/self/smaps").read_text()
    flags = re.findall(rf"{re.escape(str(folder))}/.*?VmFlags:(.*?)\n", maps, re.DOTALL)
    assert {"rr" in own.split() for own in flags} == {True, False}  # the rest of the file may hold experts
