"""DataLoader, which runs PyTorch's own iterator and worker loop over a Baton channel."""
