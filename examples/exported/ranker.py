"""A model of one's own: `python ranker.py` saves it for job.yaml.

After training, `python ranker.py OUT` loads the job's weights back into it.
"""

import sys
from pathlib import Path

import torch
from torch import Tensor, nn

from tessera import exported

DENSE = ["price"]
EMBEDDINGS = {"user_id": 8, "sku": 8}
SEQUENCES = {"tags": (3, 8)}


class Ranker(nn.Module):
    """The user attends to the item's tags."""

    def __init__(self, dim: int = 8) -> None:
        super().__init__()
        self.top = nn.Sequential(
            nn.Linear(len(DENSE) + 3 * dim, 32),
            nn.BatchNorm1d(32),
            nn.ReLU(),
            nn.Dropout(0.1),
            nn.Linear(32, 1),
        )

    def forward(
        self, dense: Tensor, embeddings: dict[str, Tensor], lengths: dict[str, Tensor]
    ) -> Tensor:
        user, item, tags = embeddings["user_id"], embeddings["sku"], embeddings["tags"]
        padding = torch.arange(tags.shape[1]) >= lengths["tags"][:, None]
        scores = torch.einsum("bd,bld->bl", user, tags).masked_fill(padding, -1e9)
        liked = torch.einsum("bl,bld->bd", scores.softmax(1), tags)
        logits: Tensor = self.top(torch.cat([dense, user, item, liked], dim=1))
        return logits


def main() -> None:
    module = Ranker()
    if len(sys.argv) > 1:
        exported.load_weights(module, sys.argv[1])
        print(module.state_dict())
    else:
        file = Path(__file__).with_name("ranker.safetensors")
        exported.save(module, file, dense=DENSE, embeddings=EMBEDDINGS, sequences=SEQUENCES)


if __name__ == "__main__":
    main()
