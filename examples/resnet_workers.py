"""Frames feed ResNet workers that share one copy of the weights."""

import torch
import torchvision

import baton

WEIGHTS = "resnet-example"
model: torch.nn.Module


def load_model() -> None:
    """Runs once in each worker. The parameters are views of the shared copy."""
    global model
    with torch.device("meta"):
        model = torchvision.models.resnet18().eval()
    baton.bind(WEIGHTS, model)


def classify(frames: torch.Tensor) -> torch.Tensor:
    with torch.inference_mode():
        return model(frames.permute(0, 3, 1, 2) / 255)


def main() -> None:
    global model
    torch.manual_seed(0)
    model = torchvision.models.resnet18().cuda().eval()
    clips = torch.randint(256, (32, 8, 224, 224, 3), dtype=torch.uint8, device="cuda")

    with (
        baton.share(WEIGHTS, model),
        baton.Pool(workers=4, slot_bytes=2 << 20, initializer=load_model) as pool,
    ):
        scores = list(pool.map(classify, clips))

    torch.testing.assert_close(scores, [classify(clip) for clip in clips])
    print(f"{len(scores)} clips classified, the same as in one process")


if __name__ == "__main__":
    main()
