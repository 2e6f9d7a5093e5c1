"""A value arrives as pickle would deliver it, but for ties, slices and autograd."""

import gc
import multiprocessing
import pickle
import threading
import weakref

import numpy as np
import pytest

torch = pytest.importorskip("torch")
pytest.importorskip("jax")
pytest.importorskip("hypothesis")

from hypothesis import HealthCheck, given, settings  # noqa: E402
from hypothesis import strategies as st  # noqa: E402
from values import Image, assert_same, indexed, values  # noqa: E402

import baton  # noqa: E402

pytestmark = pytest.mark.filterwarnings("ignore::UserWarning", "ignore::FutureWarning")

GPU = pytest.param("cuda", marks=pytest.mark.gpu)
ROUTES = [
    ("cpu", False),
    pytest.param("cuda", True, marks=pytest.mark.gpu),
    pytest.param("cpu", True, marks=pytest.mark.gpu),
]


def seeded(examples):
    return settings(
        max_examples=examples,
        derandomize=True,
        database=None,
        deadline=None,
        suppress_health_check=list(HealthCheck),
    )


def carried(item, device="cpu", slot_bytes=1 << 20):
    with baton.Queue(1, slot_bytes, device) as queue:
        queue.put(item)
        return queue.get(timeout=10)


def identity(value):
    return value


@pytest.mark.parametrize(("device", "on_gpu"), ROUTES)
def test_generated_values_come_out_of_a_queue_as_out_of_pickle(device, on_gpu):
    @seeded(300)
    @given(values(on_gpu))
    def check(value):
        expected = pickle.loads(pickle.dumps(value, 4))
        queue.put(value)
        queue.put(value)
        assert_same(queue.get(timeout=10), expected)
        with queue.borrow(timeout=10) as borrowed:
            assert_same(borrowed, expected)

    with baton.Queue(2, 1 << 20, device) as queue:
        check()


@pytest.mark.parametrize(("device", "on_gpu"), ROUTES[:2])
def test_generated_values_come_back_from_a_pool_as_out_of_pickle(device, on_gpu):
    @seeded(150)
    @given(values(on_gpu))
    def check(value):
        assert_same(pool.submit(identity, value).result(60), pickle.loads(pickle.dumps(value, 4)))

    with baton.Pool(1, 1 << 20, device) as pool:
        check()


@st.composite
def views_of(draw, base):
    kinds = [
        lambda: draw(indexed(base, [1, 2, 3])),
        lambda: draw(indexed(base[..., : draw(st.integers(1, base.shape[-1]))], [1, 2])),
        lambda: base.select(axis := draw(st.integers(0, 2)), base.shape[axis] - 1),
        lambda: base.flatten()[draw(st.integers(0, 7)) :: draw(st.integers(1, 9))],
        lambda: draw(indexed(base.view(torch.uint8), [1, 5])),
        lambda: base[:, :1].expand(base.shape),
        lambda: base[..., -1].as_subclass(Image),
    ]
    return draw(st.sampled_from(kinds))()


@pytest.mark.parametrize("device", ["cpu", GPU])
def test_a_write_through_any_view_shows_in_just_the_views_that_overlap_it(device):
    @seeded(300)
    @given(st.data())
    def check(data):
        shape = data.draw(st.tuples(*[st.integers(2, 6)] * 3))
        base = torch.arange(np.prod(shape), dtype=torch.int32, device=device).reshape(shape)
        sent = data.draw(st.lists(views_of(base), min_size=2, max_size=4))
        queue.put(sent)
        got = queue.get(timeout=10)
        for step in range(len(sent) + 1):
            assert [view.tolist() for view in got] == [view.tolist() for view in sent]
            for view in sent[step : step + 1] + got[step : step + 1]:
                view.fill_(200 + step)

    with baton.Queue(1, 1 << 16, device) as queue:
        check()


@pytest.mark.parametrize("device", ["cpu", GPU])
def test_small_slices_leave_their_storage_behind(device):
    big = torch.arange(1 << 20, device=device).reshape(1024, 1024)
    items = [
        [big[5]],
        [big[:, 7]],
        [big[::32, ::32].T.as_subclass(Image)],
        [big[:, 0], big[:, 1], big[:, -1]],
        [big[:, 3:5], big[:, 4:6]],
        [big[3].expand(100_000, 1024)],
    ]
    for item in items:
        for got, sent in zip(carried(item, device, 32 << 10), item, strict=True):
            assert torch.equal(got, sent) and got.untyped_storage().nbytes() <= 32 << 10


def test_tensors_that_start_between_two_elements_stay_tied():
    flat = torch.frombuffer(bytearray(41), dtype=torch.float32, offset=1)
    whole, part = carried((flat, flat[2:4]))
    whole += 1
    assert part.tolist() == [1, 1]


def test_types_that_pickle_cannot_carry_and_bare_storages_arrive():
    raw = torch.arange(8, dtype=torch.uint8)
    names = ["uint16", "uint32", "uint64", "float8_e5m2", "float8_e8m0fnu", "bits8"]
    sent = [raw.clone().view(getattr(torch, name)) for name in names]
    sent += [sent[0].as_subclass(Image)]
    for got, tensor in zip(carried(sent), sent, strict=True):
        assert (type(got), got.dtype) == (type(tensor), tensor.dtype)
        assert got.view(torch.uint8).tolist() == raw.tolist()
    assert carried(raw.untyped_storage()).tolist() == raw.tolist()


def test_nothing_is_shared_with_the_sender_or_kept_by_pytorch():
    sent = [torch.ones(2).as_subclass(Image), torch.eye(2).to_sparse(), torch.nn.Linear(1, 1)]
    got = carried(sent)
    assert not any(each.is_shared() for each in (sent[0], sent[1].values(), sent[2].weight))
    sparse = weakref.ref(got[1])
    del got
    gc.collect()
    assert sparse() is None


@pytest.mark.parametrize("device", ["cpu", GPU])
def test_an_item_is_an_ordinary_tensor(device):
    got = carried(torch.ones(2, device=device), device)
    assert got.resize_(100)[:2].tolist() == [1, 1] and got._base is None


def test_an_autograd_history_is_refused():
    computed = torch.ones(2, requires_grad=True) * 2
    for item in (computed, {"loss": computed.as_subclass(Image)}):
        with pytest.raises(RuntimeError, match="detach"):
            carried(item)
    with baton.Pool(1, device="cpu") as pool:
        assert "detach" in str(pool.submit(abs, computed).exception())
        assert "detach" in str(pool.submit(abs, computed.detach().requires_grad_()).exception())


def test_a_put_that_waits_sends_the_tensor_as_it_is_when_there_is_room():
    tensor = torch.ones(1 << 20)
    with baton.Queue(1, device="cpu") as queue:
        queue.put(None)
        waiting = threading.Thread(target=queue.put, args=(tensor,))
        waiting.start()
        waiting.join(0.1)
        tensor.data = torch.zeros(2)
        assert queue.get() is None and queue.get(timeout=10).tolist() == [0, 0]


def test_a_view_whose_storage_was_freed_is_not_read():
    view = torch.ones(8)[4:]
    view.untyped_storage().resize_(0)
    assert carried(view, slot_bytes=1).shape == (4,)


def is_committed(array):
    return array.committed


def test_a_pools_values_take_on_no_mode_and_no_device_on_the_way():
    import jax

    with baton.Pool(1, device="cpu") as pool, torch.inference_mode():
        assert not pool.submit(torch.ones, 2).result().is_inference()
        on_host = jax.device_put(np.ones(2), jax.devices("cpu")[0])
        assert not pool.submit(is_committed, on_host).result()


def test_a_pipe_travels_as_through_multiprocessing():
    ours, theirs = multiprocessing.Pipe()
    carried(theirs).send("hello")
    assert ours.recv() == "hello"


def test_an_item_may_have_thousands_of_arrays():
    got = carried([np.full(2, index) for index in range(3000)])
    assert [each[1] for each in got] == list(range(3000))


def test_a_column_major_jax_array_is_right_as_a_constant_and_as_a_weight(name):
    import jax
    from jax.experimental.layout import Format, Layout

    rows = jax.device_put(np.arange(6).reshape(2, 3), jax.devices("cpu")[0])
    columns = jax.device_put(rows, Format(Layout((1, 0)), rows.sharding))
    with baton.Producer(name, slot_bytes=8, device="cpu", constants={"c": columns}) as producer:
        assert producer.constant("c").numpy().tolist() == rows.tolist()
    with baton.share(name, {"w": columns}):
        assert baton.load(name)["w"].tolist() == rows.tolist()


def test_weights_keep_their_ties_layouts_names_and_metadata(name):
    model = torch.nn.Sequential(torch.nn.Linear(3, 3), torch.nn.Linear(3, 3))
    model[1].weight = model[0].weight
    state = model.state_dict()
    state["fortran"] = np.asfortranarray(np.arange(6.0).reshape(2, 3))
    state["computed"] = (model[0].weight * 2).T
    with baton.share(name, state):
        weights = baton.load(name)
        assert weights["0.weight"].data_ptr() == weights["1.weight"].data_ptr()
        assert weights._metadata == state._metadata
        named = baton.Subscriber(name).receive(5).tensors()
        for key, array in state.items():
            assert weights[key].tolist() == named[key].numpy().tolist() == array.tolist()


def relay_two(inbox, outbox):
    for item in [inbox.get(timeout=20) for _ in range(2)]:
        outbox.put(item[::2])


def test_a_forked_child_carries_large_tensors_after_pytorch_has_used_its_threads(spawn):
    threads = torch.get_num_threads()
    torch.set_num_threads(2)
    sent = torch.arange(1 << 21) * 2
    with baton.Queue(device="cpu") as there, baton.Queue(device="cpu") as back:
        spawn(relay_two, there, back, method="fork")
        for _ in range(2):
            there.put(sent)
        assert all(torch.equal(back.get(timeout=20), sent[::2]) for _ in range(2))
    torch.set_num_threads(threads)
