"""Times torch.Tensor.add_ as kernel_speed.cpp times Baton's kernels. Prints GB/s."""

import statistics

import torch

ELEMENTS = 1 << 26
LAUNCHES = 20


def seconds_for_launches(a: torch.Tensor, b: torch.Tensor) -> float:
    start, end = (torch.cuda.Event(enable_timing=True) for _ in range(2))
    start.record()
    for _ in range(LAUNCHES):
        a.add_(b)
    end.record()
    end.synchronize()
    return float(start.elapsed_time(end)) / 1000


def main() -> None:
    b = torch.randint(1, 1 << 22, (ELEMENTS,), device="cuda").float()
    a = b.clone()
    seconds = statistics.median(seconds_for_launches(a, b) for _ in range(11))
    print(3 * a.nbytes * LAUNCHES / seconds / 1e9)


if __name__ == "__main__":
    main()
