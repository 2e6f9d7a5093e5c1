"""The loader under torchrun, under Lightning, and with Hugging Face's collators."""

import os
import re
import subprocess
import sys
from pathlib import Path

import pytest
import torch
from loading import facts, seed_all
from torch.utils import data

import baton

HERE = Path(__file__).parent


def run_script(*arguments):
    return subprocess.check_output(
        [sys.executable, *arguments],
        env=os.environ | {"PYTHONPATH": os.pathsep.join(sys.path)},
        text=True,
        timeout=110,
    )


@pytest.mark.parametrize("trainer", ["torchrun", "lightning"])
def test_two_ranks_train_to_the_same_weights_as_with_pytorchs_loader(trainer, target, tmp_path):
    if trainer == "lightning":
        pytest.importorskip("lightning")
    launcher = "-m", "torch.distributed.run", "--standalone", "--local-addr=127.0.0.1"
    script = HERE / "distributed_training.py", trainer, target or "cpu", tmp_path
    run_script(*launcher, "--nproc-per-node=2", *script)
    for rank in range(2):
        ours, theirs = (torch.load(tmp_path / f"{name}.{rank}") for name in ("baton", "torch"))
        assert ours["batches"] == 2 * 5
        torch.testing.assert_close(ours["weights"], theirs["weights"], rtol=0, atol=0)


def test_the_example_learns(target):
    output = run_script(HERE.parents[2] / "examples" / "training_loaders.py", target or "cpu")
    assert int(re.search(r"epoch 2: (\d+)% right", output)[1]) > 90
    assert "192 batches" in output


@pytest.fixture(scope="module")
def texts():
    manual = (HERE.parents[2] / "docs" / "concepts.md").read_text()
    return [line for line in manual.splitlines() if line]


@pytest.fixture(scope="module")
def tokenizer(texts):
    """BERT's tokenizer, with a vocabulary that is learnt from the texts."""
    transformers = pytest.importorskip("transformers")
    return transformers.BertTokenizerFast().train_new_from_iterator(texts, 400)


@pytest.mark.parametrize("collator", ["padding", "masking", "tokenizing"])
def test_hugging_faces_collators_give_the_same_batches(collator, tokenizer, texts, target):
    transformers = sys.modules["transformers"]
    collate = {
        "padding": transformers.DataCollatorWithPadding(tokenizer),
        "masking": transformers.DataCollatorForLanguageModeling(tokenizer),
        "tokenizing": lambda batch: tokenizer(batch, padding=True, return_tensors="pt"),
    }[collator]
    dataset = texts if collator == "tokenizing" else [tokenizer(text) for text in texts]

    def epoch(kind, **more):
        seed_all(4)
        return list(kind(dataset, 4, shuffle=True, num_workers=2, collate_fn=collate, **more))

    ours, theirs = epoch(baton.DataLoader, device=target), epoch(data.DataLoader)
    assert facts(ours, target or "cpu") == facts(theirs)
    assert isinstance(ours[0], transformers.BatchEncoding)
    assert len({batch["input_ids"].shape for batch in ours}) > 1
    if collator == "tokenizing":
        assert ours[0].word_ids(1) == theirs[0].word_ids(1)
