"""Speed and memory of MMAudioSep's training step, with seeded weights and a made-up prepared set.

    python benchmarks/train.py --size large --batch 32 --steps 8

A step is all that `mmsep train` does for one: mixing, both VAE passes, the network forward and
back, the optimiser and the average. It needs only torch, numpy, safetensors, psutil and msgspec.
"""

import argparse
import resource
import sys
import tempfile
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

ROOT = Path(__file__).resolve().parent.parent
sys.path[:0] = [str(ROOT / folder) for folder in (".", "protocol", "tests/conformance")]

import torch  # noqa: E402

import seeded  # noqa: E402
from mmsep_daemon.engines.device import choose_device, has_bfloat16  # noqa: E402
from mmsep_daemon.engines.mmaudio.mel import RATE  # noqa: E402
from mmsep_daemon.engines.mmaudio.sampler import picture_features  # noqa: E402
from mmsep_daemon.engines.weights import Weights  # noqa: E402
from mmsep_daemon.training.paper import disk, examples, learner, prepared, start  # noqa: E402
from mmsep_daemon.training.paper.recipe import Means, Recipe  # noqa: E402
from mmsep_daemon.training.paper.team import Team  # noqa: E402

SECONDS, CLIPS = 8.0, 16
MOST_TIMED_S = 20


def seeded_weights(name):
    path = ROOT / "tests/conformance/manifests" / f"{name}.json.gz"
    shapes = {key: shape for key, (shape, _) in seeded.load_manifest(path).items()}
    with ThreadPoolExecutor() as pool:
        values = map(torch.from_numpy, pool.map(seeded.weight, shapes, shapes.values()))
        return Weights(path, dict(zip(shapes, values, strict=True)), {})


def made_up_set(folder, config):
    """Noise, each clip with a picture and a caption of its own."""
    torch.manual_seed(0)
    towers = prepared.Towers(config.clip, config.sync, config.text, {"clip": "", "synchformer": ""})
    clips = [prepared.Clip(name, 0, (name,), name, name) for name in map(str, range(CLIPS))]
    data = prepared.Prepared(folder, prepared.Index(seconds=SECONDS, towers=towers, clips=clips))
    for clip in clips:
        samples = 0.2 * torch.randn(1, round((SECONDS + prepared.SPARE_S) * RATE))
        tensors = {"samples": prepared.quantise(samples)}
        empty = picture_features(config, SECONDS, None)
        for name, like in zip(prepared.PICTURE, empty, strict=True):
            tensors[name] = torch.randn_like(like).half() if like.is_floating_point() else ~like
        disk.save(data.clips_file(clip.key), tensors)
        text = torch.randn(config.text_tokens, config.text).half()
        disk.save(data.caption_file(clip.captions[0]), {"text": text})
    return data


def peak_memory(device):
    if device.type == "cuda":
        used, held = torch.cuda.max_memory_allocated(device), torch.cuda.max_memory_reserved(device)
        return f"{used / 2**30:.1f} GiB allocated, {held / 2**30:.1f} GiB reserved"
    unit = 1 if sys.platform == "darwin" else 1024
    return f"{resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * unit / 2**30:.1f} GiB resident"


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--size", choices=("small", "medium", "large"), default="small")
    parser.add_argument("--setup", choices=("partial", "full"), default="partial")
    parser.add_argument("--batch", type=int, default=1)
    parser.add_argument("--micro-batch", type=int, help="default: the whole batch")
    parser.add_argument(
        "--steps", type=int, default=1, help="of several, the first two only warm up"
    )
    parser.add_argument("--checkpointing", action="store_true")
    parser.add_argument("--deterministic", action=argparse.BooleanOptionalAction, default=True)
    args = parser.parse_args()

    device = choose_device()
    if args.deterministic:
        learner.make_deterministic(device)
    recipe = Recipe(args.setup, args.steps, args.batch, mixed_precision=has_bfloat16(device))
    means = Means(args.micro_batch or args.batch, args.checkpointing)
    encoder = start.load_encoder(seeded_weights("v1-44"), recipe, device)
    network = start.from_checkpoint(seeded_weights(f"mmaudio_{args.size}_44k"), recipe, device)
    learning = sum(weight.numel() for weight in network.parameters() if weight.requires_grad)
    name = torch.cuda.get_device_name(device) if device.type == "cuda" else device.type
    print(f"{name}, torch {torch.__version__}, mixed precision {recipe.mixed_precision}")
    print(f"{vars(args)}: {learning:,} weights learn")

    warm_up = min(2, args.steps - 1)
    trainer = learner.Learner(network, encoder, recipe, means, Team(device))
    with tempfile.TemporaryDirectory() as folder:
        training, _ = examples.split(
            made_up_set(Path(folder), network.config), network.config, recipe
        )
        steps = trainer.learn(training)
        marks = [(time.perf_counter(), time.process_time())]
        for figures in steps:
            torch.get_device_module(device).synchronize()
            marks.append((time.perf_counter(), time.process_time()))
            print(f"step {trainer.step}: {marks[-1][0] - marks[-2][0]:.2f} s, {figures}")
            if trainer.step > warm_up and marks[-1][0] - marks[warm_up][0] > MOST_TIMED_S:
                break
        steps.close()
    wall, cpu = (last - first for first, last in zip(marks[warm_up], marks[-1], strict=True))
    count = (trainer.step - warm_up) * args.batch
    print(f"{count / wall:.2f} examples a second ({cpu / count:.3f} s of CPU each)")
    print(f"peak memory: {peak_memory(device)}")


if __name__ == "__main__":
    main()
