"""Races `tessera train` against TorchRec and plain PyTorch. Needs only torch and numpy."""
