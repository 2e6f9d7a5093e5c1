"""`baton serve --weights --from`, on files that the format's own library wrote."""

import subprocess
from contextlib import contextmanager

import pytest

import baton

torch = pytest.importorskip("torch")
transformers = pytest.importorskip("transformers")
safetensors = pytest.importorskip("safetensors.torch")


@contextmanager
def serving(programs, name, place, path):
    device = "host" if place == "cpu" else "cuda:0"
    command = [programs / "baton", "serve", name, "--device", device, "--weights", "--from", path]
    with subprocess.Popen(command) as server:
        try:
            yield
        finally:
            server.terminate()
    assert server.returncode == 0


def test_every_type_arrives_as_it_was_saved(name, place, programs, tmp_path):
    types = "bool uint8 uint16 uint32 uint64 int8 int16 int32 int64 float8_e4m3fn float8_e5m2"
    types += " float16 bfloat16 float32 float64"
    state = {kind: torch.arange(15).view(3, 5).to(getattr(torch, kind)) for kind in types.split()}
    state |= {"scalar": torch.tensor(2.5), "empty": torch.ones(0, 3), "größe": torch.ones(1)}
    safetensors.save_file(state, tmp_path / "all.safetensors", {"format": "pt"})
    with serving(programs, name, place, tmp_path / "all.safetensors"):
        weights = baton.load(name, timeout=60)
    assert weights.keys() == state.keys()
    for key, tensor in state.items():
        assert (weights[key].dtype, weights[key].shape) == (tensor.dtype, tensor.shape)
        assert weights[key].device.type == place and weights[key].tolist() == tensor.tolist()


@pytest.mark.parametrize("shard_size", ["1GB", "20KB"])
def test_a_worker_binds_to_a_checkpoint_and_then_follows_a_trainer(
    name, place, programs, tmp_path, shard_size
):
    config = transformers.GPT2Config(vocab_size=99, n_embd=32, n_layer=2, n_head=2, n_positions=16)
    trainer = transformers.GPT2LMHeadModel(config).to(place).eval()
    trainer.save_pretrained(tmp_path, max_shard_size=shard_size)
    assert (tmp_path / "model.safetensors").exists() == (shard_size == "1GB")
    with torch.device("meta"):
        worker = transformers.GPT2LMHeadModel(config).eval()
    tokens = torch.arange(12, device=place).view(2, 6)
    with serving(programs, name, place, tmp_path):
        weights = baton.bind(name, worker, timeout=60)
        assert torch.equal(worker(tokens).logits, trainer(tokens).logits)
        trainer(tokens, labels=tokens).loss.backward()
        torch.optim.SGD(trainer.parameters(), 0.1).step()
        with baton.share(name, trainer, attach=True):
            assert weights.refresh() and weights.version == 2
        assert torch.equal(worker(tokens).logits, trainer(tokens).logits)
