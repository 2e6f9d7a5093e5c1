"""Generates values with arrays in them, and compares them in all that pickle preserves."""

import collections
import dataclasses

import numpy as np
import torch
from hypothesis import strategies as st

Pair = collections.namedtuple("Pair", ["left", "right"])


@dataclasses.dataclass
class Holder:
    content: object


class Image(torch.Tensor):
    pass


class Tagged(np.ndarray):
    pass


TORCH_TYPES = [
    *(torch.uint8, torch.int8, torch.int16, torch.int32, torch.int64, torch.bool),
    *(torch.float16, torch.bfloat16, torch.float32, torch.float64),
    *(torch.complex64, torch.complex128),
]
NUMPY_TYPES = [
    *("?", "b", "B", "h", "I", "q", "e", "f", "d", "g", "F", "D"),
    *("M8[ms]", "m8[h]", "S3", "U2", "i2,f8", "O"),
]

shapes = st.lists(st.integers(0, 4), max_size=4) | st.lists(st.integers(1, 2), max_size=11)


def counted(shape):
    return np.arange(1, int(np.prod(shape)) + 1).reshape(shape)


@st.composite
def indexed(draw, array, steps):
    """A transposed slice of the array."""
    cuts = [
        slice(draw(st.integers(0, size // 2)), None, draw(st.sampled_from(steps)))
        for size in array.shape
    ]
    array = array[(*cuts, ...)]
    order = draw(st.permutations(range(array.ndim)))
    return array.permute(order) if isinstance(array, torch.Tensor) else array.transpose(order)


@st.composite
def ndarrays(draw):
    array = counted(draw(shapes)).astype(draw(st.sampled_from(NUMPY_TYPES)))
    changes = [
        lambda a: a,
        np.asfortranarray,
        lambda a: draw(indexed(a, [1, 2, -1])),
        lambda a: np.broadcast_to(a, (3, *a.shape)),
        lambda a: a.view(Tagged),
        lambda a: np.ma.masked_array(a) if a.dtype.kind == "f" else a,
    ]
    return draw(st.sampled_from(changes))(array)


def with_attribute(tensor):
    tensor.note = "hello"
    return tensor


@st.composite
def dense_tensors(draw, device):
    tensor = torch.from_numpy(counted(draw(shapes))).to(device, draw(st.sampled_from(TORCH_TYPES)))
    changes = [
        lambda t: draw(indexed(t, [1, 2, 3])),
        lambda t: t.expand(3, *t.shape),
        lambda t: t.unfold(0, 2, 1) if t.ndim and len(t) > 1 else t,
        lambda t: t.contiguous(memory_format=torch.channels_last) if t.ndim == 4 else t,
        lambda t: t.conj(),
    ]
    for change in draw(st.lists(st.sampled_from(changes), max_size=2)):
        tensor = change(tensor)
    learns = tensor.is_floating_point()
    kinds = [
        lambda t: t,
        lambda t: t.detach().requires_grad_(learns),
        lambda t: torch.nn.Parameter(t, learns),
        lambda t: with_attribute(torch.nn.Parameter(t, False)),
        lambda t: t.as_subclass(Image),
        with_attribute,
    ]
    return draw(st.sampled_from(kinds))(tensor)


@st.composite
def other_tensors(draw, device):
    rows, columns = draw(st.integers(1, 3)) * 2, draw(st.integers(1, 3)) * 2
    matrix = torch.from_numpy(counted((rows, columns)) % 3).to(device, torch.float32)
    ragged = [matrix[:1], matrix]
    kinds = [
        lambda: matrix.to_sparse(),
        lambda: matrix.to_sparse().requires_grad_(),
        lambda: matrix.to_sparse() + matrix.to_sparse(),
        lambda: matrix.to_sparse_csr(),
        lambda: matrix.to_sparse_csc(),
        lambda: matrix.to_sparse_bsr(2),
        lambda: torch.nested.nested_tensor(ragged),
        lambda: torch.nested.nested_tensor(ragged, layout=torch.jagged),
        lambda: matrix.to("meta"),
        lambda: (matrix * 1j).conj().imag,
    ]
    if device == "cpu" and hasattr(torch, "quantize_per_tensor"):
        scales, zeros = torch.full((rows,), 0.5), torch.zeros(rows, dtype=torch.int64)
        kinds += [
            lambda: torch.quantize_per_tensor(matrix, 0.5, 1, torch.qint8)[1:, ::2],
            lambda: torch.quantize_per_channel(matrix, scales, zeros, 0, torch.quint8),
        ]
    return draw(st.sampled_from(kinds))()


@st.composite
def jax_arrays(draw):
    import jax
    from jax.experimental.layout import Format, Layout

    # Each new shape is compiled for, so there are few.
    shape = draw(st.sampled_from([(), (0,), (2, 3)]))
    dtype = draw(st.sampled_from(["bool", "int32", "bfloat16", "float32", "int4"]))
    array = jax.device_put(counted(shape).astype(jax.numpy.dtype(dtype)))
    kinds = [lambda: array, lambda: jax.numpy.full(shape, 2.5)]
    if array.ndim == 2 and dtype != "int4":
        kinds.append(lambda: jax.device_put(array, Format(Layout((1, 0)), array.sharding)))
    return draw(st.sampled_from(kinds))()


@st.composite
def cupy_arrays(draw):
    import cupy

    array = cupy.asarray(counted(draw(shapes)).astype(draw(st.sampled_from("?bhqefdF"))))
    changes = [lambda a: a, cupy.asfortranarray, lambda a: draw(indexed(a, [1, 2, -1]))]
    return draw(st.sampled_from(changes))(array)


def values(on_gpu):
    leaves = [st.none(), st.integers(), st.text(max_size=3), st.just(b"x" * 20_000)]
    leaves += [ndarrays(), jax_arrays(), dense_tensors("cpu"), other_tensors("cpu")]
    leaves += [dense_tensors("cuda"), other_tensors("cuda"), cupy_arrays()] if on_gpu else []
    return st.recursive(
        st.one_of(leaves),
        lambda inner: st.one_of(
            st.lists(inner, max_size=3),
            st.dictionaries(st.text(max_size=2), inner, max_size=3),
            st.builds(Pair, inner, inner),
            st.builds(Holder, inner),
        ),
        max_leaves=5,
    )


def has_gaps(tensor):
    axes = [(size, step) for size, step in zip(tensor.shape, tensor.stride(), strict=True) if step]
    return sum((size - 1) * step for size, step in axes) >= np.prod([size for size, _ in axes])


def tensor_facts(tensor):
    facts = [type(tensor), tensor.dtype, tensor.device, tensor.layout, tensor.requires_grad]
    facts.append(getattr(tensor, "note", None))
    tensor = tensor.detach()
    if tensor.is_nested:
        return [*facts, [part.tolist() for part in tensor.unbind()]]
    facts.append(tensor.shape)
    if tensor.is_meta:
        return facts
    if tensor.layout is not torch.strided:
        return [*facts, tensor.is_sparse and tensor.is_coalesced(), tensor.to_dense().tolist()]
    if tensor.is_quantized:
        return [*facts, tensor.qscheme(), tensor.dequantize().tolist()]
    return [*facts, tensor.is_conj(), tensor.is_neg(), tensor.tolist()]


def assert_same(got, expected):
    """`expected` has been through pickle, which keeps the gaps of a slice."""
    assert type(got) is type(expected)
    if isinstance(expected, torch.Tensor):
        assert tensor_facts(got) == tensor_facts(expected)
        dense = expected.layout is torch.strided and not expected.is_nested
        if dense and expected.numel() and not has_gaps(expected):
            assert got.stride() == expected.stride()
    elif hasattr(expected, "weak_type"):
        for facts in (lambda a: (a.dtype, a.shape, a.weak_type, a.devices()), lambda a: a.tolist()):
            assert facts(got) == facts(expected)
    elif hasattr(expected, "flags"):
        assert (got.dtype, got.shape) == (expected.dtype, expected.shape)
        assert got.tolist() == expected.tolist()
        if not isinstance(expected, Tagged | np.ma.MaskedArray) and expected.dtype != object:
            assert got.flags.f_contiguous == expected.flags.f_contiguous
            assert getattr(got.flags, "writeable", True)
    elif isinstance(expected, Holder):
        assert_same(got.content, expected.content)
    elif isinstance(expected, dict):
        assert_same(list(got.items()), list(expected.items()))
    elif isinstance(expected, list | tuple):
        for pair in zip(got, expected, strict=True):
            assert_same(*pair)
    else:
        assert got == expected
