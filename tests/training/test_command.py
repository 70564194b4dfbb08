"""`kt train`, from its data to its adapter."""

import json
import re
import shutil
import subprocess
import sys
import warnings

import numpy as np
import peft
import pytest
import torch
from safetensors.torch import load_file, save_file
from typer.testing import CliRunner

from doctor.finding import Finding
from ktransformers import KTransformersError, load_for_training
from ktransformers.cli import checking
from ktransformers.cli.app import app
from ktransformers.config import EngineConfig
from ktransformers.training import trainer
from ktransformers.training.arguments import TrainingArguments
from ktransformers.training.examples import Example
from ktransformers.training.held_out import read_training_data
from ktransformers.training.output import Output
from ktransformers.training.trainer import LoraTrainer
from support.adapters import check
from support.commands import KT
from support.tiny import save_tiny, stock_model

FILES = ["adapter_config.json", "adapter_model.safetensors", "base_model.json"]


@pytest.fixture(scope="module")
def data(tmp_path_factory):
    examples = ({"instruction": f"Count to {n}.", "output": " ".join(map(str, range(n)))} for n in range(2, 9))
    (path := tmp_path_factory.mktemp("data") / "data.jsonl").write_text("\n".join(map(json.dumps, examples)))
    return path


@pytest.fixture
def arguments(tiny_folder, data, tmp_path):
    def arguments(*more, model=tiny_folder, data=data, output=tmp_path / "out"):
        flags = "--data", data, "--output", output, "--device", "cpu", "--threads", 1, "--skip-doctor"
        return ["train", *map(str, (model, *flags, *more))]

    return arguments


@pytest.fixture
def train(arguments):
    """In this process, which has paid for the imports."""

    def train(*more, **where):
        result = CliRunner().invoke(app, arguments(*more, **where), catch_exceptions=False)
        return result.output

    return train


def weights_in(folder):
    return (folder / "adapter_model.safetensors").read_bytes()


def visible(folder):
    return sorted(path.name for path in folder.iterdir() if path.name != ".lock")


def stop_at(monkeypatch, last, error=KeyboardInterrupt):
    learn = LoraTrainer.train_step

    def until(self, step, batch):
        if step == last:
            monkeypatch.setattr(LoraTrainer, "train_step", learn)
            raise error
        return learn(self, step, batch)

    monkeypatch.setattr(LoraTrainer, "train_step", until)


@pytest.mark.parametrize("family", ["granitemoe", "deepseek_v3", "qwen2_moe", "llama"])
def test_it_learns_and_stock_peft_loads_all_of_the_adapter(family, train, tmp_path):
    model = save_tiny(tmp_path / "model", family)
    log = train("--epochs", 8, "--learning-rate", 0.01, model=model)
    losses = list(map(float, re.findall(r"step \d+/16  loss (\S+)", log)))
    assert len(losses) == 16
    assert losses[-1] < losses[0] / 2
    assert re.search(r"7 examples.*\nheld out nothing.*\n.*\nmemory +about", log)
    assert visible(tmp_path / "out") == FILES
    with warnings.catch_warnings():
        warnings.filterwarnings("error", ".*[Mm]issing adapter keys")
        loaded = peft.PeftModel.from_pretrained(stock_model(model), tmp_path / "out")
    written = load_file(tmp_path / "out/adapter_model.safetensors")
    torch.testing.assert_close(peft.get_peft_model_state_dict(loaded), written, rtol=0, atol=0)
    assert any("shared_expert" in name for name in written) == (family in ("deepseek_v3", "qwen2_moe"))


def test_a_steps_loss_and_gradients_are_those_of_transformers(tiny_folder, random, monkeypatch):
    """Though its examples are padded in several passes, and its logits come a few rows at a time."""
    batch = [Example(random.integers(0, 275, n, np.int32), np.arange(n) > n // 3) for n in (600, 9, 120, 40)]
    ours = LoraTrainer(
        load_for_training(tiny_folder, device="cpu", dtype=torch.float32), TrainingArguments(1, 4, 0.1, 4, 0)
    )
    stock = LoraTrainer(stock_model(tiny_folder), TrainingArguments(1, 4, 0.1, 4, 0)).model
    counts = [int(example.loss_mask.sum()) for example in batch]
    expected = 0
    for (tokens, learned), count in zip(batch, counts, strict=True):
        ids = torch.from_numpy(tokens).long()[None]
        expected += stock(ids, labels=torch.where(torch.from_numpy(learned), ids, -100)).loss * count / sum(counts)
    expected.backward()
    seen = []
    monkeypatch.setattr(trainer.torch.nn.utils, "clip_grad_norm_", lambda ps, _: seen.extend(p.grad for p in ps) or 0)
    assert ours.evaluate(batch) == pytest.approx(expected.item(), 1e-5)
    assert ours.train_step(0, batch) == pytest.approx(expected.item(), 1e-5)
    torch.testing.assert_close(seen, [p.grad for p in stock.parameters() if p.requires_grad], rtol=1e-3, atol=1e-6)


def test_a_killed_run_resumes_to_the_same_adapter(arguments, train, tmp_path):
    command = [KT, *(word for word in arguments("--steps", 60) if word != "--skip-doctor")]
    with subprocess.Popen(command, stderr=subprocess.PIPE, text=True, cwd=tmp_path) as process:
        assert any(line.startswith("step 3/") for line in process.stderr)
        process.kill()
    assert "adapter_config.json" not in visible(tmp_path / "out")
    log = train("--steps", 60)
    assert "Resuming after step" in log
    assert "step 1/" not in log
    train("--steps", 60, output=tmp_path / "unbroken")
    assert weights_in(tmp_path / "out") == weights_in(tmp_path / "unbroken")


def test_an_adapter_is_overwritten_only_when_asked_and_only_by_a_whole_one(train, tmp_path, monkeypatch):
    train("--steps", 2)
    first = weights_in(tmp_path / "out")
    with pytest.raises(KTransformersError, match="already holds an adapter"):
        train("--steps", 3)
    stop_at(monkeypatch, 2)
    assert "goes on from the last checkpoint" in train("--steps", 3, "--overwrite")
    assert weights_in(tmp_path / "out") == first
    assert "Resuming" in train("--steps", 3, "--overwrite")
    assert weights_in(tmp_path / "out") != first
    assert visible(tmp_path / "out") == FILES


def test_another_runs_checkpoint_is_neither_used_nor_lost(train, data, tmp_path, monkeypatch):
    stop_at(monkeypatch, 1)
    train("--steps", 3)
    kept = (checkpoint := tmp_path / "out/training.checkpoint").read_bytes()
    (other := tmp_path / "other.jsonl").write_text(data.read_text().replace("Count", "Go"))
    for more, where, words in (
        (["--rank", 4], {}, "with --rank 16"),
        (["--quantize", "q8_0"], {}, "another quantization of the experts"),
        ([], {"data": other}, "another --data"),
        ([], {"model": save_tiny(tmp_path / "llama")}, "another MODEL"),
    ):
        with pytest.raises(KTransformersError, match=words):
            train("--steps", 3, *more, **where)
    assert checkpoint.read_bytes() == kept
    checkpoint.write_bytes(kept[:-9])
    with pytest.raises(KTransformersError, match="is damaged"):
        train("--steps", 3)
    assert "step 1/3" in train("--steps", 3, "--overwrite")


def test_a_model_that_holds_the_adapter_neither_serves_it_nor_resumes_its_run(
    train, tiny_folder, tmp_path, monkeypatch
):
    train("--steps", 2, output=(adapter := tmp_path / "adapter"))
    merged = shutil.copytree(tiny_folder, tmp_path / "merged")
    peft.PeftModel.from_pretrained(stock_model(tiny_folder), adapter).merge_and_unload().save_pretrained(merged)
    assert check(tiny_folder, adapter)
    with pytest.raises(KTransformersError, match="already merged"):
        check(merged, adapter)
    stop_at(monkeypatch, 1)
    train("--steps", 2)
    with pytest.raises(KTransformersError, match="another fine-tune"):
        train("--steps", 2, model=merged)


def test_a_masked_example_changes_nothing(train, data, tmp_path):
    masked = json.dumps({"instruction": "Count to 2.", "output": "No.", "loss_weight": 0})
    (more := tmp_path / "more.jsonl").write_text(f"{masked}\n{data.read_text()}")
    assert "1 more example, with no answer to learn" in train("--steps", 2, data=more)
    train("--steps", 2, output=tmp_path / "without")
    assert weights_in(tmp_path / "out") == weights_in(tmp_path / "without")


def test_a_held_out_loss_survives_a_resume_and_changes_no_weight(train, data, tmp_path, monkeypatch):
    def losses(log):
        return {when: float(loss) for loss, when in re.findall(r"^held-out loss (\S+) (.*)", log, re.M)}

    flags = "--steps", 4, "--learning-rate", 0.01
    whole = losses(log := train(*flags, "--eval-size", 2, output=tmp_path / "unbroken"))
    assert list(whole) == ["before training", "after step 2", "after step 4"]
    assert whole["before training"] > whole["after step 2"] > whole["after step 4"]
    assert f"went from {whole['before training']:.4f} to {whole['after step 4']:.4f}" in log
    stop_at(monkeypatch, 1)
    train(*flags, "--eval-size", 2)
    with pytest.raises(KTransformersError, match="another --data or --eval-size"):
        train(*flags, "--eval-size", 3)
    assert losses(train(*flags, "--eval-size", 2)) == whole

    kept = read_training_data(str(data), None, {}, None, None, 2).training.numbered
    (rest := tmp_path / "rest.jsonl").write_text("\n".join(data.read_text().split("\n")[n - 1] for n, _ in kept))
    assert "5 examples" in train(*flags, data=rest, output=tmp_path / "rest")
    assert weights_in(tmp_path / "out") == weights_in(tmp_path / "unbroken") == weights_in(tmp_path / "rest")


def test_a_held_out_loss_that_rises_again_is_pointed_out(train, monkeypatch):
    losses = iter([3.0, 1.0, 2.0])
    monkeypatch.setattr(LoraTrainer, "evaluate", lambda *_: next(losses))
    assert "from 3.0000 to 2.0000. It was 1.0000 after step 1" in train("--steps", 2, "--eval-size", 1)


def test_plain_text_needs_no_chat_template_and_resumes_only_with_its_held_out_set(
    train, tiny_folder, tmp_path, monkeypatch
):
    model = shutil.copytree(tiny_folder, tmp_path / "model")
    (model / "chat_template.jinja").write_text("{% broken")
    (pairs := tmp_path / "pairs.csv").write_text("q,a\n1+1=,2\n2+2=,4\n")
    (other := tmp_path / "other.csv").write_text("q,a\n3+3=,6\n")
    flags = "--steps", 2, "--column", "prompt=q", "--column", "completion=a"
    stop_at(monkeypatch, 1)
    assert "the loss covers 4" in train(*flags, "--eval-data", other, model=model, data=pairs)
    with pytest.raises(KTransformersError, match="another held-out set"):
        train(*flags, model=model, data=pairs)
    assert "Resuming" in train(*flags, "--eval-data", other, model=model, data=pairs)


def test_a_newer_releases_checkpoint_is_refused(train, tmp_path):
    (tmp_path / "out").mkdir()
    save_file({}, tmp_path / "out/training.checkpoint", {"ktransformers": '{"format": 3}'})
    with pytest.raises(KTransformersError, match=r"newer release\. Upgrade"):
        train()


def test_a_full_disk_keeps_the_last_checkpoint(train, tmp_path, monkeypatch):
    def fail(*_, **__):
        raise OSError(28, "No space left on device")

    with monkeypatch.context() as patch:
        patch.setattr(peft.PeftModel, "save_pretrained", fail)
        with pytest.raises(KTransformersError, match="No space left"):
            train("--steps", 3)
    assert "Resuming after step 3" in train("--steps", 3)
    assert visible(tmp_path / "out") == FILES


def test_two_runs_cannot_share_a_folder(train, tmp_path):
    with Output(tmp_path / "out", False).claimed(), pytest.raises(KTransformersError, match="Another run"):
        train()


def test_what_is_wrong_is_refused_before_a_weight_is_read(train, tiny_folder, tmp_path, monkeypatch):
    monkeypatch.delattr("ktransformers.training.run.build_model")
    with pytest.raises(KTransformersError, match=r"line 7: This example has \d+ tokens.*\n  Likewise lines 1, .*$"):
        train("--context", 10)
    with pytest.raises(KTransformersError, match="holds a model"):
        train(output=tiny_folder)
    with pytest.raises(KTransformersError, match="no routed expert"):
        train("--gpu-experts", 2, "--device", "auto")
    assert "not both" in train("--steps", 1, "--epochs", 1)
    assert "whole number" in train("--eval-size", 1.5)
    assert "positive number" in train("--learning-rate", "nan")
    monkeypatch.setattr("ktransformers.loading.training._ACTIVATION_COPIES", 10**12)
    with pytest.raises(KTransformersError, match=r"Training needs about .* is available"):
        train()


def test_a_nan_stops_the_run_and_writes_nothing(train, tiny_folder, tmp_path):
    file = shutil.copytree(tiny_folder, tmp_path / "model") / "model.safetensors"
    tensors = {name: value.clone() for name, value in load_file(file).items()}
    tensors["model.layers.1.self_attn.v_proj.weight"][0, 0] = torch.nan
    save_file(tensors, file)
    with pytest.raises(KTransformersError, match="Step 1 gave a NaN"):
        train(model=file.parent)
    assert visible(tmp_path / "out") == []


def test_a_faulty_gpu_stops_only_a_run_that_insists_on_one(monkeypatch, capsys):
    def faults_in(ids, machine):
        return {id: Finding("fail", "The driver is too old.", "Upgrade it.") for id in ids if id == "gpu.driver"}

    monkeypatch.setattr(checking, "faults_in", faults_in)
    monkeypatch.setattr(checking, "run_checks", lambda _, checks: faults_in(checks, None).items())
    assert checking.check_for_training(None, EngineConfig(device="cpu")).device == "cpu"
    assert "too old" not in capsys.readouterr().err
    assert checking.check_for_training(None, EngineConfig()).device == "cpu"
    assert "too old" in capsys.readouterr().err
    with pytest.raises(KTransformersError, match="cannot train"):
        checking.check_for_training(None, EngineConfig(device="cuda"))


def test_missing_libraries_are_named(train, monkeypatch):
    monkeypatch.setattr("importlib.metadata.version", lambda name: "0.1" if name == "peft" else "5.99")
    with pytest.raises(KTransformersError, match=r"train extra(.|\n)*pip install '?peft>=[\d.]+'?$"):
        train()


def test_only_tables_need_datasets(train, tmp_path, monkeypatch):
    monkeypatch.setattr("importlib.metadata.requires", lambda _: ['datasets>=999; extra == "train"'])
    monkeypatch.setitem(sys.modules, "datasets", None)
    monkeypatch.delitem(sys.modules, "ktransformers.training.tables", raising=False)
    assert "step 1/1" in train("--steps", 1)
    with pytest.raises(KTransformersError, match=r"CSV, Parquet(.|\n)*pip install '?datasets>=999"):
        train(data=tmp_path / "data.csv")
