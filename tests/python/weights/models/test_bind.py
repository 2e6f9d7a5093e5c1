"""A bound model computes what the publisher's does, version after version."""

import gc
import multiprocessing
import threading

import pytest
from memory import memory_of
from waiting import wait_for

import baton

torch = pytest.importorskip("torch")
nn = torch.nn


class Net(nn.Module):
    """It has a tie, buffers, and a parameter with no elements."""

    def __init__(self, width=16):
        super().__init__()
        self.embed = nn.Embedding(50, width)
        self.norm = nn.BatchNorm1d(width)
        self.head = nn.Linear(width, 50)
        self.head.weight = self.embed.weight
        self.nothing = nn.Parameter(torch.empty(0))

    def forward(self, tokens):
        return self.head(self.norm(self.embed(tokens)))


def train(model, tokens):
    model.train()(tokens).square().mean().backward()
    torch.optim.SGD(model.parameters(), 0.1).step()
    model.zero_grad()
    return model.eval()


def addresses(model):
    return [tensor.data_ptr() for tensor in model.state_dict().values()]


@pytest.mark.parametrize("built_on", ["meta", "cpu", "same", "inference mode"])
def test_a_bound_model_follows_training_at_fixed_addresses(name, place, built_on):
    trainer, tokens = Net().to(place).eval(), torch.arange(50, device=place)
    device = built_on if built_on in ("meta", "cpu") else place
    with torch.device(device), torch.inference_mode(built_on == "inference mode"):
        model = Net().eval()
    with baton.share(name, trainer) as shared:
        weights = baton.bind(name, model)
        assert model.head.weight is model.embed.weight and not weights.refresh()
        before, compiled = addresses(model), torch.compile(model, backend="aot_eager")
        for version in range(2, 6):
            old = trainer(tokens)
            shared.publish(train(trainer, tokens))
            assert torch.equal(model(tokens), old)
            assert weights.refresh() and weights.version == version
            assert torch.equal(model(tokens), trainer(tokens))
            torch.testing.assert_close(compiled(tokens), trainer(tokens))
        assert addresses(model) == before
    del weights
    gc.collect()
    assert torch.equal(model(tokens), trainer(tokens))


def test_a_model_on_the_meta_device_gets_the_buffers_that_no_state_dict_has(name, place):
    transformers = pytest.importorskip("transformers")
    sizes = {"hidden_size": 32, "intermediate_size": 32, "num_attention_heads": 2}
    config = transformers.LlamaConfig(vocab_size=50, num_hidden_layers=1, **sizes)
    trainer, tokens = (
        transformers.LlamaForCausalLM(config).to(place),
        torch.arange(9).to(place)[None],
    )
    with torch.device("meta"):
        model = transformers.LlamaForCausalLM(config)
    assert dict(model.named_buffers()).keys() - model.state_dict().keys()
    with baton.share(name, trainer):
        baton.bind(name, model)
        assert list(baton.load(name)) == list(trainer.state_dict())
    assert torch.equal(model(tokens).logits, trainer(tokens).logits)


def test_buffers_are_private_until_the_next_version(name, place):
    trainer, careless, other = (Net().to(place) for _ in range(3))
    with baton.share(name, trainer) as shared, torch.inference_mode():
        weights, others = baton.bind(name, careless), baton.bind(name, other)
        careless(torch.arange(50, device=place))
        assert (careless.norm.num_batches_tracked, other.norm.num_batches_tracked) == (1, 0)
        shared.publish(trainer)
        assert weights.refresh() and others.refresh() and not careless.norm.running_mean.any()


def test_a_model_that_was_loaded_can_be_bound(name, place):
    trainer, model = (nn.BatchNorm1d(20_000).to(place) for _ in range(2))
    with baton.share(name, trainer) as shared:
        model.load_state_dict(state := baton.load(name), assign=True)
        loaded = model.running_mean.detach()
        weights = baton.bind(name, model)
        trainer.running_mean.fill_(3)
        shared.publish(trainer)
        assert weights.refresh() and torch.equal(model.running_mean, trainer.running_mean)
        assert state.refresh() and not loaded.any()


def test_on_the_host_a_written_parameter_is_private_until_the_next_version(name):
    trainer, careless, other = Net(), Net(), Net()
    with baton.share(name, trainer) as shared:
        weights, others = baton.bind(name, careless), baton.bind(name, other)
        train(careless, torch.arange(50))
        assert not torch.equal(careless.head.bias, trainer.head.bias)
        assert torch.equal(other.head.bias, trainer.head.bias)
        shared.publish(trainer)
        assert weights.refresh() and others.refresh()
        assert torch.equal(careless.head.bias, trainer.head.bias)


def test_readers_add_no_memory_and_a_dropped_model_frees_its_version(name, place):
    trainer = nn.Linear(1024, 1024, bias=False).to(place)
    with baton.share(name, trainer) as shared:
        models = [nn.Linear(1024, 1024, bias=False, device="meta") for _ in range(8)]
        assert [baton.bind(name, model).version for model in models] == [1] * 8
        shared.publish(trainer)
        assert memory_of(name)["allocated"] // trainer.weight.nbytes == 2
        models.clear()
        wait_for(lambda: memory_of(name)["in_use"] // trainer.weight.nbytes == 1)


def test_a_mismatch_lists_the_differences_and_changes_nothing(name):
    model = Net()
    model.extra, model.norm = nn.Linear(1, 1), nn.BatchNorm1d(3, affine=False)
    model.head.bias.data = model.head.bias.data.double()
    before = addresses(model)
    with baton.share(name, Net()), pytest.raises(baton.Incompatible) as raised:
        baton.bind(name, model)
    assert addresses(model) == before
    for line in [
        "extra.weight is not published",
        "norm.bias is published, but not in the model",
        "norm.running_var is published as float32[16], and is float32[3] in the model",
        "head.bias is published as float32[50], and is float64[50] in the model",
    ]:
        assert f"\n  {line}" in str(raised.value)


def test_what_cannot_be_bound_is_named(name):
    untied = {key: tensor.clone() for key, tensor in Net().state_dict().items()}
    with baton.share(name, untied) as shared:
        with pytest.raises(baton.Incompatible, match=r"ties embed\.weight and head\.weight"):
            baton.bind(name, Net())
        with pytest.raises(ValueError, match="not dict"):
            baton.bind(name, untied)
        del untied["head.weight"]
        shared.publish(untied)
        model = Net()
        model.register_buffer("angles", torch.ones(2, device="meta"), persistent=False)
        with pytest.raises(baton.Incompatible, match=r"Net\.angles is on the meta device"):
            baton.bind(name, model)
        model.angles = torch.ones(2)
        baton.bind(name, model)
        assert torch.equal(model.head.weight, untied["embed.weight"])


def test_a_version_that_does_not_fit_is_refused_until_one_comes_that_does(name, place):
    trainer, model = Net().to(place), Net()
    with baton.share(name, trainer) as shared:
        weights = baton.bind(name, model)
        shared.publish(Net(8))
        for _ in range(2):
            with pytest.raises(baton.Incompatible, match=r"version 2 (?s:.*)float32\[50, 8\]"):
                weights.refresh()
        assert weights.version == 1 and torch.equal(model.head.weight, trainer.head.weight)
        shared.publish({**trainer.state_dict(), "head.weight": trainer.head.weight.clone()})
        with pytest.raises(baton.Incompatible, match="tied differently"):
            weights.refresh()
        # Neither the order nor the entries that are no tensors matter.
        state = dict(reversed(Net().to(place).state_dict().items()))
        shared.publish({**state, "history": [torch.ones(1 << 20, device=place)]})
        assert weights.refresh() and torch.equal(model.head.weight, state["head.weight"])


@pytest.mark.parametrize(
    "change",
    [
        lambda model: model.double(),
        lambda model: model.load_state_dict(Net().state_dict(), assign=True),
        lambda model: delattr(model.head, "bias"),
    ],
)
def test_a_model_that_has_left_the_weights_is_not_left_stale(name, change):
    model = Net()
    with baton.share(name, Net()) as shared:
        weights = baton.bind(name, model)
        change(model)
        shared.publish(Net())
        with pytest.raises(baton.Misuse, match="bind again"):
            weights.refresh()


def test_refresh_refuses_while_another_thread_is_in_a_forward_pass(name):
    model, inside = Net(), threading.Barrier(2)
    model.norm.register_forward_hook(lambda *_: (inside.wait(60), inside.wait(60), None)[2])
    with baton.share(name, Net()) as shared:
        weights = baton.bind(name, model)
        thread = threading.Thread(target=model, args=[torch.arange(4)])
        thread.start()
        inside.wait(60)
        assert not weights.refresh()
        shared.publish(Net())
        with pytest.raises(baton.Misuse, match="forward pass"):
            weights.refresh()
        inside.wait(60)
        thread.join()
        assert weights.refresh() and weights.version == 2


def test_neither_autocast_nor_autograd_mixes_two_versions(name, place):
    trainer, model, rows = nn.Linear(4, 4).to(place), nn.Linear(4, 4), torch.ones(1, 4).to(place)
    with baton.share(name, nn.Linear(4, 4).to(place)) as shared:
        weights = baton.bind(name, model)
        loss = model(rows.clone().requires_grad_()).sum()
        with torch.autocast(place, torch.bfloat16):
            model(rows)
            shared.publish(trainer)
            assert weights.refresh() and torch.equal(model(rows), trainer(rows))
        with pytest.raises(RuntimeError, match="modified by an inplace operation"):
            loss.backward()


def test_an_interrupted_refresh_is_finished_by_the_next(name, monkeypatch):
    def interrupt(*_):
        raise KeyboardInterrupt

    trainer, model, tokens = Net(), Net().eval(), torch.arange(50)
    with baton.share(name, trainer) as shared:
        weights = baton.bind(name, model)
        shared.publish(train(trainer, tokens))
        with monkeypatch.context() as patched, pytest.raises(KeyboardInterrupt):
            patched.setattr(torch, "_foreach_copy_", interrupt)
            weights.refresh()
        assert weights.refresh() and torch.equal(model(tokens), trainer(tokens))


def test_a_forked_child_keeps_the_version_that_its_parent_leaves(name, spawn):
    published, model, first = multiprocessing.get_context("fork").Event(), Net(), Net()

    def look():
        assert published.wait(60) and model.head.bias.tolist() == first.head.bias.tolist()

    with baton.share(name, first) as shared:
        weights = baton.bind(name, model)
        child = spawn(look, method="fork")
        for _ in range(8):
            shared.publish(Net())
            assert weights.refresh()
        published.set()
        child.join()


@pytest.mark.gpu
def test_a_graph_and_a_side_stream_see_each_version_whole(name):
    trainer, model = (nn.Linear(2048, 2048, bias=False).cuda().requires_grad_(False) for _ in "ab")
    graph, side, seen = torch.cuda.CUDAGraph(), torch.cuda.Stream(), []
    trainer.weight.fill_(1)
    with baton.share(name, trainer) as shared:
        weights = baton.bind(name, model)
        trainer.weight.fill_(2)
        shared.publish(trainer)
        with torch.cuda.graph(graph):
            ends = torch.stack(model.weight.aminmax())
            with pytest.raises(baton.Misuse, match="captured"):
                weights.refresh()
        for version in range(2, 12):
            assert weights.refresh()
            with torch.cuda.stream(side):
                torch.cuda._sleep(50_000_000)
                graph.replay()
                seen.append(ends.clone())
            trainer.weight.fill_(version + 1)
            shared.publish(trainer)
    torch.cuda.synchronize()
    assert torch.stack(seen).tolist() == [[version] * 2 for version in range(2, 12)]


@pytest.mark.gpu
def test_a_model_on_a_gpu_is_not_moved_to_weights_on_the_host(name):
    with baton.share(name, Net()), pytest.raises(baton.Incompatible, match="weights are on cpu"):
        baton.bind(name, Net().cuda())
