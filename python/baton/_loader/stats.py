"""Where a loader's time goes."""

from __future__ import annotations

from dataclasses import dataclass

NOTABLE_SHARE = 0.05


@dataclass
class LoaderStats:
    """Says where the loop over a `DataLoader` has spent its time. Printing it gives advice."""

    batches: int = 0
    """The number of batches delivered."""
    starting_seconds: float = 0
    """The time from the start of each epoch to its first batch."""
    waiting_seconds: float = 0
    """The time spent waiting for later batches to be loaded. More workers would shorten it."""
    uploading_seconds: float = 0
    """The time spent unpacking, pinning and uploading batches that was not hidden behind a step."""
    training_seconds: float = 0
    """The time spent in the body of the loop, or waiting for the GPU to finish its steps."""
    replaced_workers: int = 0
    """The number of workers that died and were replaced."""

    def __str__(self) -> str:
        if not self.batches:
            return "No batch has been delivered yet."
        parts = [
            (
                self.starting_seconds,
                "starting",
                "longer epochs would help, as do persistent workers",
            ),
            (self.waiting_seconds, "waiting for workers", "more workers would help"),
            (self.uploading_seconds, "uploading", "more workers would not help"),
            (self.training_seconds, "training", "the loader keeps up"),
        ]
        total = sum(seconds for seconds, _, _ in parts)
        shares = ", ".join(f"{seconds / total:.0%} {name}" for seconds, name, _ in parts)
        worst = max(parts[:-1])
        advice = (worst if worst[0] > NOTABLE_SHARE * total else parts[-1])[2]
        return f"{self.batches} batches in {total:.3g} s: {shares}; {advice}."
