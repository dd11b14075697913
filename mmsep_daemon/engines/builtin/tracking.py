"""Measures what changed from one small frame to the next, once the camera's move is taken out."""

import math
from functools import cache

import torch
from torch import Tensor
from torch.nn import functional as F

WIDTH, HEIGHT = 128, 96
DIRECTIONS = 8
# The columns of a step's measures, after the top speed in each direction.
FRESH, AREA, BRIGHTER, DARKER, SAME = range(DIRECTIONS, DIRECTIONS + 5)

PATCH = 8
NOISE = 0.03  # the change of brightness, from 0 to 1, that grain and compression explain
SLIP = 0.4  # in pixels: how far off the camera's move may be
FOLLOWED = 32  # the most changed patches, each of which is sought in the whole frame
CAMERA_REACH = 12  # in pixels at half size
CAMERA_QUORUM = 0.15  # the least share of the frame that shows a camera move


def measure(before: Tensor, after: Tensor) -> Tensor:
    """One step's measures, from two grey frames `(HEIGHT, WIDTH)`. Speeds are in pixels."""
    result = torch.zeros(SAME + 1)
    result[SAME] = float(torch.equal(before, after))
    result[FRESH] = ((after - before).abs() > NOISE).float().mean()
    if not result[FRESH]:
        return result
    slip = 0.0
    if result[FRESH] > 0.02 and (camera := _camera(before, after)) is not None:
        before, slip = _shift(before, after, camera), SLIP
    difference = after - before
    change = difference.abs() - NOISE - slip * _contrast(before)
    change = (change / (2 * NOISE)).clamp(0, 1)
    result[AREA] = change.mean()
    result[BRIGHTER] = (change * difference.clamp(min=0)).mean()
    result[DARKER] = (change * -difference.clamp(max=0)).mean()
    if result[AREA]:
        result[:DIRECTIONS] = _speeds(before, after, change)
    return result


def _contrast(frame: Tensor) -> Tensor:
    """The range of brightness around each pixel."""
    padded = F.pad(frame[None], (1, 1, 1, 1), mode="replicate")[0]
    around = torch.stack([padded[:-2, 1:-1], padded[2:, 1:-1], padded[1:-1, :-2], padded[1:-1, 2:]])
    return around.amax(0) - around.amin(0)


def _patches(frame: Tensor, stride: int) -> Tensor:
    """`(rows, columns, pixels)`."""
    return frame.unfold(0, PATCH, stride).unfold(1, PATCH, stride).flatten(2)


@cache
def _corners(rows: int, columns: int, stride: int) -> Tensor:
    """The x and y of each patch, `(rows * columns, 2)`."""
    return stride * torch.cartesian_prod(torch.arange(rows), torch.arange(columns)).flip(1).float()


@cache
def _distances(rows: int, columns: int) -> Tensor:
    """From each place, counted from the last, to every other: `(rows, columns, rows, columns)`."""
    down, across = torch.arange(1.0 - rows, rows), torch.arange(1.0 - columns, columns)
    return torch.hypot(down[:, None], across).unfold(0, rows, 1).unfold(1, columns, 1)


def _spread(patches: Tensor) -> Tensor:
    """The standard deviation of each. `Tensor.std` is far slower."""
    size: Tensor = (patches - patches.mean(-1, keepdim=True)).norm(dim=-1)
    return size / math.sqrt(PATCH**2 - 1)


def _errors(frame: Tensor, patches: Tensor, weights: Tensor | None = None) -> Tensor:
    """The mean squared error of each patch at each place in `frame`, `(patches, rows, columns)`."""
    frame, patches = frame[None, None] - 0.5, patches.view(-1, 1, PATCH, PATCH) - 0.5
    if weights is None:
        errors = F.conv2d(frame, patches * (-2 / PATCH**2), patches.square().mean((1, 2, 3)))
        errors += F.avg_pool2d(F.avg_pool2d(frame.square(), (PATCH, 1), 1), (1, PATCH), 1)
    else:
        weights = (weights / weights.sum(1, keepdim=True)).view_as(patches)
        planes = torch.cat([frame.square(), frame], 1)
        kernels = torch.cat([weights, -2 * weights * patches], 1)
        errors = F.conv2d(planes, kernels, (weights * patches.square()).sum((1, 2, 3)))
    return errors[0].clamp_(min=0)


def _seek(errors: Tensor, corners: Tensor, reach: float) -> tuple[Tensor, Tensor, Tensor]:
    """How far each patch has come from its best match; the error there, and of staying still."""
    count, rows, columns = errors.shape
    errors, every = errors.flatten(1), torch.arange(count)
    x, y = corners.long().numpy().T
    still = errors[every, y * columns + x]
    # Of equal matches, as along an edge, the nearest wins. numpy is faster at both steps.
    distances = torch.from_numpy(_distances(rows, columns).numpy()[rows - 1 - y, columns - 1 - x])
    costs = errors.addcmul(distances.flatten(1), still[:, None] / reach)
    best = torch.from_numpy(costs.numpy().argmin(1))
    around = best + torch.tensor([[0], [-1], [-columns], [1], [columns]])
    least, low, high = errors[every, around.clamp(0, rows * columns - 1)].split([1, 2, 2])
    fine = ((low - high) / (2 * (low + high - 2 * least) + 1e-9)).clamp(-0.5, 0.5)
    return corners - _corners(rows, columns, 1)[best] - fine.T, least[0], still


def _camera(before: Tensor, after: Tensor) -> Tensor | None:
    """The affine move `(3, 2)` that most of the frame's detail shares, if there is one."""
    small = F.avg_pool2d(torch.stack([before, after]), 2)
    earlier, patches = (_patches(frame, PATCH - 3) for frame in small)
    spread = _spread(patches)
    detailed, quorum = spread > NOISE / 3, CAMERA_QUORUM * spread.numel()
    still = (patches - earlier).square().mean(2)
    unmoved = (still < (0.1 * spread).square() + (NOISE / 6) ** 2)[detailed]
    if len(unmoved) < quorum or 2 * unmoved.sum() > len(unmoved):
        return None
    corners = _corners(*spread.shape, PATCH - 3)[detailed.flatten()]
    moves, _, _ = _seek(_errors(small[0], patches[detailed]), corners, 4 * CAMERA_REACH)
    places = _homogeneous(2 * corners + PATCH - 0.5)
    moves = 2 * moves
    fit = torch.cat([torch.zeros(2, 2), moves.median(0).values[None]])
    for tolerance in (6, 3, 1.5, 1, 1):
        trust = 1 / (1 + ((places @ fit - moves).norm(dim=1) / tolerance).square()).square()
        fit = _solve(places, moves, trust)
    agreeing = (places @ fit - moves).norm(dim=1) < 1.5
    if agreeing.sum() < quorum or unmoved.sum() > (agreeing & ~unmoved).sum():
        return None
    return _refine(before, after, fit)


def _homogeneous(pixels: Tensor) -> Tensor:
    """Coordinates from -1 to 1 across the frame, and a one."""
    return F.pad((2 * pixels + 1) / torch.tensor([WIDTH, HEIGHT]) - 1, (0, 1), value=1)


def _solve(terms: Tensor, values: Tensor, trust: Tensor) -> Tensor:
    weighted = terms.T * trust
    ridge = 1e-3 * torch.eye(terms.shape[1])
    solution: Tensor = torch.linalg.solve(weighted @ terms + ridge, weighted @ values)
    return solution


def _refine(before: Tensor, after: Tensor, camera: Tensor) -> Tensor:
    """Lucas-Kanade steps, in which pixels that move by themselves count for little."""
    places = _homogeneous(_corners(HEIGHT, WIDTH, 1))
    slopes = torch.stack(torch.gradient(after)[::-1], -1).flatten(0, 1)
    terms = (places[:, :, None] * slopes[:, None]).flatten(1)
    for _ in range(2):
        error = (_shift(before, after, camera) - after).flatten()
        camera = camera + _solve(terms, error, 1 / (1 + (error / NOISE).square()) ** 2).view(3, 2)
    return camera


def _shift(before: Tensor, after: Tensor, camera: Tensor) -> Tensor:
    """`before` as the moved camera sees it. What has just come into view is taken from `after`."""
    places = _homogeneous(_corners(HEIGHT, WIDTH, 1)).view(HEIGHT, WIDTH, 3)
    size = torch.tensor([WIDTH, HEIGHT])
    grid = places[..., :2] - places @ camera * 2 / size
    moved = F.grid_sample(before[None, None], grid[None], align_corners=False)[0, 0]
    return torch.where((grid.abs() < 1 - 2 / size).all(-1), moved, after)


def _speeds(before: Tensor, after: Tensor, change: Tensor) -> Tensor:
    """The speed of the fastest thing in each direction."""
    stride = PATCH // 2
    changed, patches = _patches(change, stride), _patches(after, stride)
    # A patch with no detail is background that something has left.
    interest = (changed.mean(2) * (_spread(patches) / NOISE).clamp(max=3)).flatten()
    chosen = interest.topk(min(FOLLOWED, int(interest.count_nonzero()))).indices
    if not len(chosen):
        return torch.zeros(DIRECTIONS)
    corners = _corners(*changed.shape[:2], stride)[chosen]
    changed, patches = changed.flatten(0, 1)[chosen], patches.flatten(0, 1)[chosen]
    errors = _errors(before, patches, changed + 0.1)
    moves, least, still = _seek(errors, corners, HEIGHT)
    usual = errors.flatten(1)[:, ::37].median(1).values
    trust = (1 - 3 * least / (still.minimum(usual) + 1e-6)).clamp(min=0)
    trust *= (8 * changed.mean(1)).clamp(max=1)
    # A false match seldom has neighbours that agree with it.
    alike = torch.cdist(moves, moves) < 1 + 0.2 * moves.norm(dim=1)
    near = torch.cdist(corners, corners) < 2 * PATCH
    trust *= ((alike & near).float() @ trust - trust).clamp(0, 1.5) / 1.5
    angles = torch.arange(DIRECTIONS) * (2 * torch.pi / DIRECTIONS)
    speeds, order = (moves @ torch.stack([angles.cos(), angles.sin()])).sort(0, descending=True)
    enough = max(2.0, 0.4 * float(trust.sum()))
    shares = F.pad(trust[order].cumsum(0).clamp(max=enough), (0, 0, 1, 0)).diff(dim=0)
    return (shares * speeds.clamp(min=0)).sum(0) / enough
