"""Seeded tensors of every kind, and their comparison."""

import torch

FLOATS = [torch.float16, torch.bfloat16, torch.float32, torch.float64]
OTHERS = [torch.bool, torch.uint8, torch.int16, torch.int64, torch.complex64, torch.complex128]


def assert_same(weights, state):
    assert list(weights) == list(state)
    exactly = {"rtol": 0, "atol": 0, "equal_nan": True, "check_device": False}
    torch.testing.assert_close(dict(weights), dict(state), **exactly)


def random_tensor(chance, device):
    """Of any type and layout, with sizes on both sides of a tile's."""
    shape = [chance.choice([1, 2, 3, 5]) for _ in range(chance.randrange(5))]
    if shape:
        shape[chance.randrange(len(shape))] = chance.choice([0, 1, 17, 1024, 4099])
    dtype = chance.choice(FLOATS * 2 + OTHERS)
    skew = chance.choice([0, 0, 1, 3])
    # Drawn as float32, since older releases of PyTorch round a float64 twice.
    values = torch.randn(torch.Size(shape).numel() + skew) * 50
    tensor = values.to(dtype).to(device)[skew:].view(shape)
    for _ in range(chance.randrange(3) if shape else 0):
        axis = chance.randrange(tensor.ndim)
        tensor = chance.choice(
            [
                tensor.transpose(axis, -1),
                tensor.movedim(axis, 0)[chance.randrange(2) :: chance.choice([1, 2])],
                tensor.unsqueeze(axis).expand(*tensor.shape[:axis], 2, *tensor.shape[axis:]),
            ]
        )
    return tensor
