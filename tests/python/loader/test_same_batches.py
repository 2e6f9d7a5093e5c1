"""PyTorch's DataLoader is the oracle for the batches, their order and their errors."""

import itertools
import re
import subprocess
import sys

import loading
import pytest
import torch
from loading import facts, seed_all
from torch.utils import data

import baton

hypothesis = pytest.importorskip("hypothesis")
st = hypothesis.strategies


@st.composite
def plans(draw):
    """A function that makes a loader's arguments, and how many batches to take in each epoch."""
    length = draw(st.integers(1, 24))
    kind = draw(st.sampled_from([loading.Samples, loading.BatchedSamples, loading.Stream]))
    fails_at = draw(st.sets(st.integers(0, length), max_size=2))
    dataset = kind(draw(st.sampled_from(list(loading.SAMPLES))), length, fails_at)
    options = {"num_workers": draw(st.sampled_from([2, 3, 1, 0]))}
    options["batch_size"] = draw(st.sampled_from([2, 1, 5, None]))
    if options["batch_size"]:
        options["drop_last"] = draw(st.booleans())
        collate = [None, None, loading.mixed_up, loading.padded, loading.as_given]
        options["collate_fn"] = draw(st.sampled_from(collate))
    if options["num_workers"]:
        options["persistent_workers"] = draw(st.booleans())
        options["prefetch_factor"] = draw(st.sampled_from([None, 1, 4]))
        init = [None, loading.set_offset, loading.set_offset]
        if kind is not loading.Stream:
            init.append(loading.fail_to_start)
        options["worker_init_fn"] = draw(st.sampled_from(init))
    order = "" if kind is loading.Stream else draw(st.sampled_from(["shuffle", "lazy", "own", ""]))
    if order == "shuffle":
        options["shuffle"] = True
    elif order == "lazy":
        options["sampler"] = loading.LazySampler(length)
    elif order == "own" and options["batch_size"]:
        indices = st.lists(st.integers(0, length - 1), min_size=1, max_size=4)
        options |= {"batch_size": 1, "drop_last": False, "batch_sampler": draw(st.lists(indices))}
    # How far PyTorch's workers read a stream that is left early depends on timing.
    races = kind is loading.Stream and options.get("persistent_workers")
    lengths = st.none() if races else st.none() | st.integers(0, 5)
    return dataset, options, draw(st.booleans()), draw(st.lists(lengths, min_size=1, max_size=3))


def outcomes(batches, count, device):
    """Each batch or error, with a draw that shows the state of the trainer's generator."""
    for _ in itertools.islice(itertools.count(), count):
        try:
            batch = next(batches)
        except StopIteration:
            return
        except Exception as error:
            lines = str(error).strip().splitlines()
            yield type(error), re.sub(r"0x\w+", "", lines[0] + lines[-1])
        else:
            yield facts(batch, device), torch.rand(()).item()


def run(kind, dataset, options, has_generator, epochs, **more):
    seed_all(7)
    generator = torch.Generator().manual_seed(3) if has_generator else None
    loader = kind(dataset, generator=generator, **options, **more)
    found = []
    for number, count in enumerate(epochs, 1):
        batches = iter(loader)
        found.append(list(outcomes(batches, count, more.get("device") or "cpu")))
        # An error's traceback keeps PyTorch's iterator, which takes seconds to end in a collection.
        ends = number == len(epochs) or not loader.persistent_workers
        if ends and kind is data.DataLoader and loader.num_workers:
            batches._shutdown_workers()
    return found


@pytest.mark.filterwarnings("ignore::UserWarning")
def test_generated_loaders_give_pytorchs_batches(target):
    @hypothesis.settings(
        max_examples=30 if target else 120,
        derandomize=True,
        database=None,
        deadline=None,
        suppress_health_check=list(hypothesis.HealthCheck),
    )
    @hypothesis.given(plans())
    def check(plan):
        assert run(baton.DataLoader, *plan, device=target) == run(data.DataLoader, *plan)

    check()


@pytest.mark.parametrize("method", ["fork", "spawn", "forkserver"])
def test_each_start_method_gives_pytorchs_batches(method):
    options = {
        "batch_size": 3,
        "shuffle": True,
        "num_workers": 2,
        "persistent_workers": True,
        "worker_init_fn": loading.set_offset,
        "multiprocessing_context": method,
    }
    dataset = data.StackDataset(loading.Samples("dict", 20), data.TensorDataset(torch.rand(20, 4)))
    plan = dataset, options, False, [2, None]
    assert run(baton.DataLoader, *plan) == run(data.DataLoader, *plan)


@pytest.mark.parametrize("dataset", [loading.Samples("ragged", 40), loading.Stream("ragged", 40)])
def test_out_of_order_delivery_gives_each_sample_once(dataset, target):
    def lengths(kind, **more):
        loader = kind(dataset, None, num_workers=3, in_order=False, **more)
        return sorted(len(sample) for sample in loader)

    assert lengths(baton.DataLoader, device=target) == lengths(data.DataLoader)


def test_indices_of_any_size_and_kind_reach_the_workers():
    count = 300_000
    dataset = data.TensorDataset(torch.arange(count))
    for indices in torch.randperm(count).split(100_000), [list(range(count)), [5]] * 2:
        loader = baton.DataLoader(dataset, None, sampler=indices, num_workers=2)
        assert [batch[0].tolist() for batch in loader] == [list(map(int, each)) for each in indices]


ODD_ONES = {
    "alike": lambda x: x,
    "transposed": lambda x: x.t(),
    "narrower": lambda x: x.real.contiguous(),
    "reshaped": lambda x: x.reshape(256, -1),
    "conjugate": lambda x: x.conj(),
    "negative": torch._neg_view,
    "learnt": lambda x: x.requires_grad_(),
    "number": lambda _: 1.5,
}


@pytest.mark.parametrize("odd_one", ODD_ONES)
def test_large_batches_are_stacked_as_pytorch_stacks_them(odd_one):
    samples = list(torch.rand(7, 512, 512, dtype=torch.complex64))
    samples[3] = ODD_ONES[odd_one](samples[3])
    plan = samples, {"batch_size": 7, "num_workers": 1}, False, [None]
    (ours,), (theirs,) = (run(kind, *plan)[0] for kind in (baton.DataLoader, data.DataLoader))
    assert ours == theirs or (odd_one == "number" and issubclass(ours[0], Exception))


def test_more_tasks_than_a_socket_holds_are_delivered():
    loader = baton.DataLoader(range(3000), num_workers=1, prefetch_factor=3000)
    assert [int(batch) for batch in loader] == list(range(3000))


def test_a_registered_collation_rule_is_followed(monkeypatch):
    def rule(batch, collate_fn_map):
        return (
            data._utils.collate.collate(
                [torch.tensor(list(each)) for each in batch], collate_fn_map=collate_fn_map
            )
            * 2
        )

    monkeypatch.setitem(data._utils.collate.default_collate_fn_map, range, rule)
    plan = [(range(i, i + 3), i) for i in range(6)], {"batch_size": 2, "num_workers": 1}, 0, [None]
    assert run(baton.DataLoader, *plan) == run(data.DataLoader, *plan)


def test_a_batch_that_cannot_be_pickled_fails_alone():
    batches = iter(baton.DataLoader([1, lambda: 2, 3], None, num_workers=1))
    assert next(batches) == 1
    with pytest.raises(Exception, match=r"(?s)sent a batch.*lambda"):
        next(batches)
    assert list(batches) == [3]


def test_the_timeout_raises_pytorchs_error_and_the_epoch_can_go_on():
    batches = iter(baton.DataLoader(loading.Deadly(1, (), seconds=1), num_workers=1, timeout=0.1))
    with pytest.raises(RuntimeError, match=r"timed out after 0\.1 seconds"):
        next(batches)
    batches._timeout = 30
    assert len(list(batches)) == 1


def test_it_is_a_dataloader_and_refuses_what_pytorchs_does():
    loader = baton.DataLoader(range(10), 4, True, drop_last=True)
    assert isinstance(loader, data.DataLoader)
    assert len(loader) == 2
    with pytest.raises(ValueError, match="mutually exclusive"):
        baton.DataLoader(range(10), shuffle=True, sampler=[1])
    with pytest.raises(baton.InvalidArgument, match="gpu"):
        baton.DataLoader(range(10), device="gpu")
    with pytest.raises(baton.NoDevice):
        iter(baton.DataLoader(range(10), num_workers=1, device="cuda:99"))


@pytest.mark.parametrize("workers", [0, 1])
def test_a_subclass_may_delegate_and_have_its_own_device(workers):
    class Delegating(baton.DataLoader):
        def __init__(self, dataset):
            self.device = "meta"
            super().__init__(dataset, 3, num_workers=workers)

        def __getattr__(self, name):
            return getattr(self.dataset, name)

    loader = Delegating(range(3))
    assert (loader.device, loader.stop) == ("meta", 3)
    assert [batch.tolist() for batch in loader] == [[0, 1, 2]]


def test_importing_baton_does_not_import_pytorch():
    code = "import sys; from baton import *; sys.exit('torch' in sys.modules)"
    subprocess.run([sys.executable, "-c", code], check=True, cwd=baton.__path__[0] + "/..")
