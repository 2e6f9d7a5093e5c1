"""`baton serve --weights --from`, on files that are written here byte by byte."""

import json
import os
import struct
import subprocess

import pytest

ROW = {"dtype": "F32", "shape": [2], "data_offsets": [0, 8]}


def file_of(header, data=bytes(8)):
    text = header if isinstance(header, bytes) else json.dumps(header).encode()
    return struct.pack("<Q", len(text)) + text + data


def index_of(**shards):
    return json.dumps({"weight_map": shards}).encode()


@pytest.fixture
def refusal(name, programs, tmp_path):
    def serve(path):
        command = [programs / "baton", "serve", name, "--device=host", "--weights", "--from", path]
        done = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True, timeout=60)
        assert done.returncode == 1 and "is open" not in done.stderr
        return done.stderr

    return serve


DAMAGE = {
    "it has only 0 bytes": b"",
    "truncated: its header takes": file_of({"w": ROW})[:20],
    "truncated: its tensors take 8 bytes, and its data has 7": file_of({"w": ROW})[:-1],
    "bytes after its last tensor": file_of({"w": ROW}, bytes(9)),
    "Git LFS": b"version https://git-lfs.github.com/spec/v1\n",
    "torch.save": b"PK\3\4" + bytes([8] * 60),
    "no safetensors file": b"\xff" * 60,
    "not valid JSON, at its byte 6": file_of(b'{"w":]'),
    "too large": file_of(b'{"w":1e999}'),
    "not a JSON object": file_of(b"[" * 100_000 + b"]" * 100_000),
    "has no tensors": file_of({"__metadata__": {}}, b""),
    "has no name": file_of({"": ROW}),
    '"w": it has no dtype': file_of({"w": 3}),
    "no element type F4": file_of({"w": ROW | {"dtype": "F4"}}),
    "whole numbers as its shape": file_of({"w": ROW | {"shape": [-2]}}),
    "at most 8 dimensions": file_of({"w": ROW | {"shape": [1] * 9}}),
    "does not fit 64 bits": file_of({"w": ROW | {"shape": [1 << 62, 4]}}),
    "not a start and an end": file_of({"w": ROW | {"data_offsets": [8, 0]}}),
    "take 12 bytes, but its data_offsets span 8": file_of({"w": ROW | {"shape": [3]}}),
    "overlaps": file_of({"v": ROW, "w": ROW}),
    "after a gap": file_of({"w": ROW | {"data_offsets": [4, 12]}}, bytes(12)),
}


@pytest.mark.parametrize("cause", DAMAGE)
def test_a_damaged_file_is_refused_with_the_cause(refusal, tmp_path, cause):
    (tmp_path / "model.safetensors").write_bytes(DAMAGE[cause])
    said = refusal("model.safetensors")
    assert "model.safetensors" in said and cause in said


@pytest.mark.parametrize(
    ("index", "cause"),
    [
        (b"{}", "no weight_map"),
        (index_of(v="one", w="../two"), 'the shard of "w" is not the name of a file beside it'),
        (index_of(v="one", w="three"), "cannot read three: No such file"),
        (index_of(v="one", w="one"), 'one lacks tensor "w"'),
        (index_of(v="two", w="one"), 'one has tensor "v", which index.json does not list there'),
    ],
)
def test_an_index_that_disagrees_with_its_shards_is_refused(refusal, tmp_path, index, cause):
    (tmp_path / "one").write_bytes(file_of({"v": ROW}))
    (tmp_path / "two").write_bytes(file_of({"w": ROW}))
    (tmp_path / "index.json").write_bytes(index)
    assert cause in refusal("index.json")


def test_a_path_that_names_no_one_checkpoint_is_refused(refusal, tmp_path):
    assert "has no .safetensors file" in refusal(".")
    assert "No such file" in refusal("a.safetensors")
    for each in "ab":
        os.mkfifo(tmp_path / f"{each}.safetensors")
    assert "not a regular file" in refusal("a.safetensors")
    assert "has 2 files that end in .safetensors" in refusal(".")
