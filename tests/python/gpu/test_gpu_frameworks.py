"""What only the GPU frameworks can show: streams, narrow types, autograd and JAX."""

import os
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
from kits import Kit

import baton

pytestmark = pytest.mark.gpu


@pytest.fixture
def torch():
    return pytest.importorskip("torch")


@pytest.mark.parametrize("framework", ["torch", "cupy"])
def test_the_current_stream_is_honoured_both_ways(name, framework):
    pytest.importorskip(framework)
    kit = Kit(framework)
    with baton.Producer(name, slots=1, slot_bytes=64) as producer, baton.Consumer(name) as consumer:
        # The first lap loads the kernels, which would wait for the stream.
        for lap in (10, 20):
            slot = producer.acquire(10)
            early_view = kit.view(slot.describe("int32", (4,)))
            with kit.new_stream(), slot:
                kit.stall(200)
                early_view.fill_(lap) if framework == "torch" else early_view.fill(lap)
            del early_view
            job = consumer.receive(10)
            assert kit.view(job).tolist() == [lap] * 4
            with kit.new_stream():
                kit.stall(200)
                kit.view(job).__iadd__(1)
            job.complete()
            with producer.collect(10) as result:
                assert kit.view(result).tolist() == [lap + 1] * 4


def test_a_tensor_saved_for_backward_does_not_change(torch):
    weight = torch.ones(4, device="cuda", requires_grad=True)
    with baton.Queue(maxsize=1) as queue:
        losses = []
        for value in range(1, 7):
            queue.put(torch.full((4,), float(value), device="cuda"))
            losses.append((queue.get(timeout=10) * weight).sum())
        sum(losses).backward()
    assert weight.grad.tolist() == [21] * 4


def test_jax_reads_a_lease_and_comes_out_of_a_queue_as_jax(name):
    jax = pytest.importorskip("jax")
    values = jax.numpy.arange(6, dtype="bfloat16").reshape(2, 3)
    with baton.Producer(name, slot_bytes=64, constants={"c": values}) as producer:
        assert jax.numpy.from_dlpack(producer.constant("c")).tolist() == values.tolist()
    with baton.Queue(maxsize=1) as queue:
        kept = []
        for step in range(4):
            queue.put((values + step, np.arange(2)))
            kept.append(queue.get(timeout=10))
    for step, (array, plain) in enumerate(kept):
        assert isinstance(array, jax.Array) and array.tolist() == (values + step).tolist()
        assert isinstance(plain, np.ndarray) and plain.tolist() == [0, 1]


def test_a_broadcast_is_read_only_in_hardware(torch, name):
    with baton.share(name, {"w": torch.ones(4, device="cuda")}):
        script = f"import baton; baton.load({name!r})['w'].zero_().tolist()"
        with pytest.raises(AssertionError, match="illegal memory access"):
            run_python("-c", script)
        assert baton.load(name)["w"].tolist() == [1] * 4


def run_python(*arguments, **variables):
    path = str(Path(baton.__file__).parents[1])
    environment = os.environ | {"PYTHONPATH": path} | variables
    done = subprocess.run(
        [sys.executable, *arguments], env=environment, capture_output=True, text=True, timeout=110
    )
    assert done.returncode == 0, done.stderr
    return done.stdout


@pytest.mark.parametrize("allocator", ["expandable_segments:True", "backend:cudaMallocAsync"])
def test_tensors_of_any_allocator_can_be_sent(torch, allocator):
    script = (
        "import baton, torch; q = baton.Queue(); q.put(torch.ones(9, device='cuda'));"
        "print(q.get().sum().item())"
    )
    assert run_python("-c", script, PYTORCH_CUDA_ALLOC_CONF=allocator) == "9.0\n"


def test_a_real_workload_equals_the_one_process_answer(torch):
    pytest.importorskip("torchvision")
    script = Path(__file__).parents[3] / "examples" / "resnet_workers.py"
    assert "the same as in one process" in run_python(script)
