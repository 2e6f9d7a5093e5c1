"""What is published equals the state dict that PyTorch gives."""

import random
import weakref

import pytest

import baton

torch = pytest.importorskip("torch")
nn = torch.nn

from tensors import FLOATS, assert_same, random_tensor  # noqa: E402


@pytest.mark.parametrize("dtype", [None, *FLOATS])
@pytest.mark.parametrize(
    ("devices", "target"),
    [
        (["cpu"], "cpu"),
        pytest.param(["cuda", "cuda", "cpu"], "cuda", marks=pytest.mark.gpu),
        pytest.param(["cuda", "cpu"], "cpu", marks=pytest.mark.gpu),
    ],
)
def test_any_layout_is_copied_and_cast_as_by_pytorch(name, devices, target, dtype):
    chance = random.Random(str(dtype))
    torch.manual_seed(0)
    state = {f"t{index}": random_tensor(chance, chance.choice(devices)) for index in range(200)}
    with baton.share(name, state, device=target, dtype=dtype):
        weights = baton.load(name)
    assert {tensor.device.type for tensor in weights.values()} == {target}
    cast = {key: each.to(dtype) if each.dtype in FLOATS else each for key, each in state.items()}
    assert_same(weights, cast)


@pytest.mark.parametrize("dtype", FLOATS)
def test_casts_round_and_overflow_as_pytorchs_do(name, place, dtype):
    every = torch.arange(-(1 << 15), 1 << 15, dtype=torch.int32)
    # Every float32 that lies halfway between two of 16 bits, and its neighbours.
    halfway = [(every << 16) + low + step for low in (0x1000, 0x8000) for step in (-1, 0, 1)]
    state = {
        "half": every.short().view(torch.float16).to(place),
        "bfloat": every.short().view(torch.bfloat16).to(place),
        "float": torch.cat(halfway).view(torch.float32).to(place),
    }
    with baton.share(name, state, dtype=dtype):
        assert_same(baton.load(name), {key: each.to(dtype) for key, each in state.items()})


def test_a_module_its_state_dict_and_its_parameters_can_be_shared(name, place):
    model = nn.Sequential(nn.Linear(300, 300), nn.BatchNorm1d(300), nn.Linear(300, 300)).to(place)
    model[2].weight = model[0].weight
    with baton.share(name, model) as shared:
        weights = baton.load(name)
        assert_same(weights, model.state_dict())
        assert weights._metadata == model.state_dict()._metadata
        assert weights["0.weight"].data_ptr() == weights["2.weight"].data_ptr()
        shared.publish(model.named_parameters())
        assert weights.refresh() and not hasattr(weights, "_metadata")
        assert_same(weights, dict(model.named_parameters()))
        with pytest.raises(ValueError, match=r"'0\.weight': it is on the meta device"):
            shared.publish(model.to("meta"))


class Doubling(nn.Linear):
    def _save_to_state_dict(self, destination, prefix, keep_vars):
        destination[prefix + "weight"] = self.weight.detach() * 2


def set_data(parameter, data):
    parameter.data = data


def reallocate(tensor):
    """As sharded training does between steps. The old memory is kept, with other values."""
    storage = tensor.untyped_storage()
    size, _ = storage.nbytes(), storage.resize_(0)
    squatter = torch.zeros(size, dtype=torch.uint8, device=tensor.device)
    storage.resize_(size)
    tensor.detach().fill_(7)
    return squatter


CHANGES = {
    "parameter": lambda m: setattr(m[-1], "bias", nn.Parameter(m[-1].bias + 1)),
    "data": lambda m: set_data(m[-1].weight, m[-1].weight + 1),
    "storage": lambda m: reallocate(m[-1].weight),
    "strides": lambda m: set_data(m[-1].weight, m[-1].weight.data.T),
    "shape": lambda m: set_data(m[-1].bias, m[-1].bias.data[:3]),
    "type": lambda m: set_data(m[-1].bias, m[-1].bias.data.view(torch.int32)),
    "tie": lambda m: setattr(m[-1], "weight", m[0].weight),
    "removed": lambda m: setattr(m[-1], "bias", None),
    "buffer": lambda m: m[-1].register_buffer("more", m[0].bias.data),
    "not persistent": lambda m: m[1].register_buffer("running_var", m[1].running_var, False),
    "submodule": lambda m: m.__setitem__(-1, nn.Linear(4, 4)),
    "renamed": lambda m: m.add_module("last", m._modules.pop("2")),
    "appended": lambda m: m.append(nn.ReLU()),
    "class": lambda m: setattr(m[-1], "__class__", Doubling),
    "hook": lambda m: m[-1]._register_state_dict_hook(
        lambda _, state, *__: state.popitem() and None
    ),
}


@pytest.mark.parametrize(
    "form", [lambda model: model, nn.Module.state_dict], ids=["module", "dict"]
)
@pytest.mark.parametrize("change", CHANGES)
@pytest.mark.parametrize("is_old_pytorch", [False, True])
def test_the_kept_table_notices_every_change(
    name, place, change, form, is_old_pytorch, monkeypatch
):
    if is_old_pytorch:
        monkeypatch.setattr(torch.Tensor, "__dlpack_c_exchange_api__", None, raising=False)
    # On a GPU, the first layer is large enough to be copied before the last has been checked.
    first = nn.Sequential(*(nn.Linear(*[2048 if place == "cuda" else 4] * 2) for _ in range(4)))
    first.weight, first.bias = first[0].weight, first[0].bias
    model = nn.Sequential(first, nn.BatchNorm1d(4), nn.Linear(4, 4)).to(place).requires_grad_(False)
    with baton.share(name, form(model)) as shared:
        weights = baton.load(name)
        _kept_alive = CHANGES[change](model)
        for version in (2, 3):
            for tensor in model.parameters():
                tensor.detach().add_(1)
            assert shared.publish(form(model)) == version and weights.refresh()
            assert_same(weights, model.state_dict())
            assert weights._metadata == model.state_dict()._metadata


def test_an_unchanged_model_is_neither_planned_again_nor_kept_alive(name, monkeypatch):
    model = nn.Sequential(nn.Linear(4, 4), nn.BatchNorm1d(4))
    for form in (lambda: model, lambda: model.state_dict(), lambda: model.named_parameters()):
        with baton.share(name, form()) as shared, monkeypatch.context() as patched:
            patched.delattr("baton._weights.publisher.Plan")
            model[0].bias.detach().add_(1)
            shared.publish(form())
            assert torch.equal(baton.load(name)["0.bias"], model[0].bias)
    with baton.share(name, model):
        storage = weakref.ref(model[0].weight.untyped_storage())
        model = None
        assert storage() is None


def test_other_frameworks_and_kinds_of_tensor_arrive_as_what_they_were(name):
    jax = pytest.importorskip("jax")
    with jax.default_device(jax.devices("cpu")[0]):
        state = {"jax": jax.numpy.arange(6.0).reshape(2, 3), "sparse": torch.eye(3).to_sparse()}
    state |= {"conjugate": torch.tensor([1 + 2j]).conj(), "deep": torch.ones([1] * 9)}
    with baton.share(name, state):
        weights = baton.load(name)
    assert type(weights["jax"]) is type(state["jax"])
    assert weights.pop("jax").tolist() == state.pop("jax").tolist()
    assert_same(weights, state)


def test_a_loaded_model_in_training_mode_changes_only_its_own_statistics(name, place):
    with baton.share(name, nn.BatchNorm1d(8).to(place)):
        model, other = nn.BatchNorm1d(8), baton.load(name)
        model.load_state_dict(baton.load(name), assign=True)
        model(torch.rand(32, 8, device=place) + 5)
        assert model.running_mean.all() and not other["running_mean"].any()


@pytest.mark.gpu
def test_a_version_follows_the_current_stream_and_outlasts_a_readers_side_stream(name):
    source, side, seen = torch.ones(1 << 20, device="cuda"), torch.cuda.Stream(), []
    with baton.share(name, {"w": source}) as shared:
        weights = baton.load(name)
        for _ in range(10):
            with torch.cuda.stream(side):
                torch.cuda._sleep(50_000_000)
                seen.append(weights["w"][-1:].clone())
            with torch.cuda.stream(torch.cuda.Stream()):
                torch.cuda._sleep(5_000_000)
                shared.publish({"w": source.add_(1)})
            assert weights.refresh()
    torch.cuda.synchronize()
    assert torch.cat(seen).tolist() == list(range(1, 11))
