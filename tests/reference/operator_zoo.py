"""A module that calls most of the operators that an exported one may."""

from dataclasses import replace
from pathlib import Path

import torch
from torch import Tensor, nn
from torch.nn import functional as f

from tests.reference.cases import job_of
from tests.reference.exported import Exported
from tests.reference.job import Feature, Job, Optimizer, Table
from tests.reference.network import Head

DIM = 4
UNARY = """abs acos asin asinh atan atanh ceil cos cosh erf erfc exp exp2 expm1 floor frac log
    log10 log1p log2 logit neg reciprocal round rsqrt sigmoid sign sin sinh sqrt square tan tanh
    trunc"""
ACTIVATIONS = """celu elu gelu glu hardshrink hardsigmoid hardswish hardtanh leaky_relu logsigmoid
    mish normalize relu relu6 selu silu softplus softshrink softsign"""
BINARY = "add atan2 div fmod logaddexp max maximum min minimum mul pow remainder rsub sub"
COMPARISONS = "eq ge gt le lt ne"
ALONG_AXIS = """amax amin argmax argmin argsort cumprod cumsum log_softmax logcumsumexp logsumexp
    mean prod softmax std sum var"""


def _elementwise(x: Tensor, y: Tensor) -> list[Tensor]:
    unit, other = x.sigmoid(), y.sigmoid()
    a, b = x > 0, y > 0
    return [
        *(getattr(torch, name)(unit) for name in UNARY.split()),
        *(getattr(f, name)(x) for name in ACTIVATIONS.split()),
        *(getattr(torch, name)(unit, other) for name in BINARY.split()),
        *(getattr(x, name)(each) for name in COMPARISONS.split() for each in (y, 0.1)),
        *(a & b, a | b, a ^ b, ~a, a.logical_and(b), a.logical_or(b), x.isfinite(), x.isnan()),
        *(
            1 - x,
            2**x,
            x**2,
            x.detach() // 0.3,
            x % 0.3,
            x.clamp(-0.1, 0.2),
            x.clamp(min=y),
            x.clamp_min(0),
        ),
        *(x.lerp(y, 0.3), x.lerp(y, unit), x.addcmul(x, y, value=2), x.addcdiv(y, unit)),
        *(x.where(a, y), torch.where(a, x, 0.5), torch.where(a, 1.0, 0.0), x.masked_fill(b, 1)),
        *(x.nan_to_num(), f.threshold(x, 0.1, 2), f.gelu(x, approximate="tanh"), a.type_as(x)),
        x.div(unit, rounding_mode="floor"),
    ]


def _along_axes(x: Tensor, y: Tensor) -> list[Tensor]:
    order, both = x.argsort(1), torch.stack([x, y], 1)
    pairs = both @ both.mT
    rows, columns = torch.triu_indices(2, 2)
    return [
        *(getattr(torch, name)(x, 1) for name in ALONG_AXIS.split()),
        *(*x.max(1), *x.min(1), *x.sort(1), *x.topk(2), *torch.var_mean(x, 1), *x.chunk(2, 1)),
        *((x > 0).all(1), (x > 0).any(1), x.norm(dim=1), f.cosine_similarity(x, y)),
        *(f.pairwise_distance(x, y), f.rms_norm(x, [DIM]), f.one_hot(order[:, 0], DIM)),
        *(y.gather(1, order), y.scatter(1, order, x), y.scatter_add(1, order, x)),
        *(y.scatter(1, order[:, :1], 1.0), x.index_select(1, torch.tensor([3, 0]))),
        *(x.flip(1), x.roll(1, 1), x.repeat(1, 2), x.repeat_interleave(2, 1), f.pad(x, (1, 0))),
        *(pairs.tril(), pairs.triu(1), pairs.diagonal(dim1=1, dim2=2), x.diag_embed()),
        pairs[:, rows, columns],
        x[torch.arange(x.shape[0])[:, None], order],
        *(torch.baddbmm(pairs, both, both.mT, beta=0.5), torch.concat([x, y], 1)),
        *(x @ torch.eye(DIM, dtype=x.dtype), x * torch.linspace(0, 1, DIM)),
        *(x.new_ones(x.shape[0], 1), torch.full([x.shape[0]], 2.0), torch.full_like(x, 3)),
        f.scaled_dot_product_attention(both, both, both, is_causal=True),
        *(f.avg_pool1d(both, 2), f.max_pool1d(both, 2), f.adaptive_avg_pool1d(both, 1)),
    ]


def _in_place(x: Tensor, y: Tensor) -> list[Tensor]:
    changed = torch.empty_like(x)
    changed[:, :2] = y[:, 2:]
    changed[:, 2] = x[:, 0]
    changed[:, 3] = 1
    changed[x > 0.2] = 0
    changed += y
    with torch.no_grad():
        blocked = x * y
    return [changed, blocked, x.detach() * y]


class Zoo(nn.Module):
    """It has no dense features and no sequences."""

    def __init__(self) -> None:
        super().__init__()
        self.frozen = nn.Linear(DIM, DIM).requires_grad_(False)
        self.unused = nn.Parameter(torch.ones(2))
        self.register_buffer("offset", torch.tensor([0, 0, 0, -torch.inf]), persistent=False)
        self.bilinear = nn.Bilinear(DIM, DIM, 2)
        self.places = nn.Embedding(DIM, 2)
        self.image = nn.Sequential(nn.Conv1d(2, 4, 3, padding=1), nn.GroupNorm(2, 4), nn.PReLU())
        self.top = nn.LazyLinear(1)
        self(torch.ones(2, 0), dict.fromkeys(("user", "item"), torch.ones(2, DIM)))

    def forward(self, dense: Tensor, embeddings: dict[str, Tensor]) -> Tensor:
        x, y = self.frozen(embeddings["user"]), embeddings["item"]
        parts = [dense, *_elementwise(x, y), *_along_axes(x, y), *_in_place(x, y)]
        parts += [self.bilinear(x, y), self.places(x.argmax(1)), (x + self.offset).softmax(1)]
        parts += [self.image(torch.stack([x, y], 1))]
        columns = [part.flatten(1) if part.dim() > 1 else part[:, None] for part in parts]
        output: Tensor = self.top(torch.cat(columns, 1))
        return output


def zoo_job(folder: Path) -> Job:
    """Few steps, since the module is full of kinks."""
    features = [Feature(name, Table(name, 23), shortest_bag=1) for name in ("user", "item")]
    job = replace(job_of(*features), dim=DIM, dense_inputs=0, steps=3, batch_size=2, samples=6)
    job = replace(job, dense=Optimizer("sgd", lr=0.01, weight_decay=0.1))
    with torch.random.fork_rng(devices=[]):
        torch.manual_seed(0)
        module = Zoo()
    return replace(job, network=Exported(module, job, folder / "zoo.safetensors", (Head(""),)))
