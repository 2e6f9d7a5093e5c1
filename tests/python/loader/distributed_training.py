"""Run by torchrun: trains one model with each loader, and saves each rank's weights."""

import sys
from functools import partial

import torch
from torch import distributed, nn
from torch.utils import data

import baton


class Noisy(data.Dataset):
    def __len__(self):
        return 40

    def __getitem__(self, index):
        return {"x": torch.randn(8) + index / 40, "y": index % 3}


def loss_of(model, batch):
    return nn.functional.cross_entropy(model(batch["x"]), batch["y"])


def by_hand(model, make_loader, device):
    if not distributed.is_initialized():
        distributed.init_process_group("gloo")
    sampler = data.DistributedSampler(Noisy())
    loader = make_loader(Noisy(), 4, sampler=sampler, num_workers=2, persistent_workers=True)
    parallel = nn.parallel.DistributedDataParallel(model.to(device))
    optimizer = torch.optim.SGD(model.parameters(), lr=0.1)
    for epoch in range(2):
        sampler.set_epoch(epoch)
        for batch in loader:
            optimizer.zero_grad()
            loss_of(parallel, {key: value.to(device) for key, value in batch.items()}).backward()
            optimizer.step()
    return loader


def with_lightning(model, make_loader, device):
    """Lightning makes the loader anew, with a DistributedSampler."""
    import lightning

    class Module(lightning.LightningModule):
        def __init__(self):
            super().__init__()
            self.model = model.cpu()

        def training_step(self, batch):
            return loss_of(self.model, batch)

        def transfer_batch_to_device(self, batch, *_):
            return {key: value.cpu() for key, value in batch.items()}

        def configure_optimizers(self):
            return torch.optim.SGD(self.parameters(), lr=0.1)

    # Lightning refuses two ranks on one GPU, so the model stays on the CPU.
    trainer = lightning.Trainer(
        accelerator="cpu", devices=2, strategy="ddp", max_epochs=2, barebones=True
    )
    trainer.fit(Module(), make_loader(Noisy(), batch_size=4, shuffle=True, num_workers=2))
    return trainer.train_dataloader


def main(trainer, device, folder):
    train = by_hand if trainer == "torchrun" else with_lightning
    loaders = {"baton": partial(baton.DataLoader, device=device), "torch": data.DataLoader}
    for name, make_loader in loaders.items():
        torch.manual_seed(0)
        model = nn.Linear(8, 3)
        loader = train(model, make_loader, device)
        assert name == "torch" or loader.device == device
        batches = loader.stats().batches if name == "baton" else None
        found = {"weights": model.cpu().state_dict(), "batches": batches}
        torch.save(found, f"{folder}/{name}.{distributed.get_rank()}")
    distributed.destroy_process_group()


if __name__ == "__main__":
    main(*sys.argv[1:])
