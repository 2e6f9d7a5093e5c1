"""Uploaded and pinned batches are right whatever the program's streams are doing."""

import pytest
import torch
from loading import Filled, is_intact
from memory import MIB, host_chunks
from torch.utils import data

import baton

pytestmark = pytest.mark.gpu
SLOW = 5_000_000
"""Cycles of the GPU, which take about 3 ms."""


def sums_behind_slow_work(loader, prepare):
    """No call waits for the GPU, so each batch is dropped long before the GPU reads it."""
    sums = []
    for batch, _ in loader:
        torch.cuda._sleep(SLOW)
        sums.append(prepare(batch).sum(dtype=torch.int64))
    return [int(each) for each in sums]


@pytest.mark.parametrize("workers", [0, 2])
@pytest.mark.parametrize("size", [1000, 4 * MIB])
def test_a_batch_is_ready_on_the_current_stream_and_stays_until_read(workers, size):
    loader = baton.DataLoader(Filled([size] * 100), num_workers=workers, device="cuda")
    for stream in torch.cuda.default_stream(), torch.cuda.Stream():
        with torch.cuda.stream(stream):
            assert sums_behind_slow_work(loader, lambda x: x) == [size * i for i in range(100)]


@pytest.mark.parametrize("size", [1000, 4 * MIB])
def test_a_pinned_batch_can_be_uploaded_without_blocking(size):
    def upload(batch):
        assert batch.is_pinned()
        return batch.cuda(non_blocking=True)

    loader = baton.DataLoader(Filled([size] * 100), num_workers=2, pin_memory=True)
    assert sums_behind_slow_work(loader, upload) == [size * i for i in range(100)]


def test_a_program_that_runs_ahead_of_the_gpu_holds_few_batches():
    before, most = host_chunks(), 0
    loader = baton.DataLoader(Filled([32 * MIB] * 60), num_workers=2, device="cuda")
    for batch, _ in loader:
        torch.cuda._sleep(20 * SLOW)
        batch.add_(1)
        most = max(most, len(host_chunks() - before))
    # Each worker has a chunk for each prefetched batch, and one for its random state.
    assert most <= 2 * 3


def test_taking_a_batch_does_not_wait_for_the_last_step():
    batches = iter(baton.DataLoader(Filled([MIB] * 12), num_workers=1, device="cuda"))
    # From here on PyTorch and the loader have the memory that they need.
    assert all(is_intact(next(batches)) for _ in range(8))
    torch.cuda._sleep(2000 * SLOW // 3)
    batch = next(batches)
    assert not torch.cuda.current_stream().query()
    assert is_intact(batch)


def test_batches_arrive_when_there_is_no_room_for_staging(monkeypatch):
    def refuse(*_):
        raise baton.OutOfMemory

    loader = baton.DataLoader(Filled([MIB] * 20), num_workers=2, device="cuda")
    monkeypatch.setattr(baton._core, "Region", refuse)
    assert sums_behind_slow_work(loader, lambda x: x) == [MIB * i for i in range(20)]


def test_a_forked_child_can_free_batches_and_their_loader(spawn):
    batches = iter(baton.DataLoader(Filled([MIB] * 9), num_workers=1, device="cuda"))
    held = [batches, next(batches), next(batches)]
    del batches
    spawn(held.clear, method="fork").join()
    assert [is_intact(batch) for batch in held[0]] == [True] * 7


class HasNoContext:
    def __len__(self):
        return 4

    def __getitem__(self, index):
        with open("/proc/self/maps") as maps:  # noqa: PTH123
            return "/dev/nvidia" not in maps.read()


def test_workers_start_no_cuda():
    options = {"num_workers": 1, "multiprocessing_context": "spawn", "device": "cuda"}
    assert [bool(each) for each in baton.DataLoader(HasNoContext(), **options)] == [True] * 4


def test_a_batch_that_was_uploaded_under_inference_mode_can_be_trained_on():
    batches = iter(baton.DataLoader(torch.ones(9, MIB), num_workers=1, device="cuda"))
    with torch.inference_mode():
        next(batches), next(batches)
    assert not any(batch.is_inference() for batch in batches)


def test_a_graph_can_be_captured_in_the_loop():
    graph, total = torch.cuda.CUDAGraph(), torch.zeros((), device="cuda")
    loader = baton.DataLoader(Filled([MIB] * 12), num_workers=2, device="cuda")
    for number, batch in enumerate(loader):
        if number == 3:
            with torch.cuda.graph(graph):
                total += 1
        if number >= 3:
            graph.replay()
        assert is_intact(batch)
    assert total == 9


@pytest.mark.filterwarnings("ignore::UserWarning")
@pytest.mark.parametrize("workers", [0, 1])
def test_special_tensors_arrive_on_the_gpu(workers):
    def collate(rows):
        ragged = [row[: 1 + number] for number, row in enumerate(rows)]
        return (
            torch.stack(rows).to_sparse(),
            torch.nested.nested_tensor(ragged),
            torch.nested.nested_tensor(ragged, layout=torch.jagged),
            torch.stack(rows)[:, ::2],
        )

    def dense(tensor):
        return tensor.to_padded_tensor(0) if tensor.is_nested else tensor.to_dense()

    rows = torch.rand(4, 6)
    (batch,) = baton.DataLoader(rows, 4, num_workers=workers, collate_fn=collate, device="cuda")
    (expected,) = data.DataLoader(rows, 4, collate_fn=collate)
    for got, wanted in zip(batch, expected, strict=True):
        assert got.is_cuda
        assert torch.equal(dense(got).cpu(), dense(wanted))
