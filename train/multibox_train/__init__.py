"""Training in PyTorch. `data`, `metrics` and `evaluation` import no torch, so a device can use them."""
