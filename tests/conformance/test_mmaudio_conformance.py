"""The kit's cases for MMAudio and MMAudioSep, through the loaders that users' files go through.

Each runs in float32 at the kit's tolerance, and in bfloat16 within twice the reference's own error.
They run on the best device, and need neither av nor zmq.
"""

import json
from functools import cache
from pathlib import Path

import numpy as np
import pytest
import torch

import seeded
from mmaudio_files import manifest, save_manifest
from mmsep_daemon.engines.device import choose_device, has_bfloat16
from mmsep_daemon.engines.flow.objective import fine_tuned, flow_loss
from mmsep_daemon.engines.flow.sampling import integrate
from mmsep_daemon.engines.flow.transformer import Features, Transformer
from mmsep_daemon.engines.mmaudio import clip, vae
from mmsep_daemon.engines.mmaudio.mel import log_mel
from mmsep_daemon.engines.mmaudio.sampler import guided_velocity
from mmsep_daemon.engines.mmaudio.synchformer import Synchformer
from mmsep_daemon.engines.mmaudio.vocoder import Vocoder
from mmsep_daemon.engines.weights import Weights

KIT = Path(__file__).parent
CASES = json.loads((KIT / "cases.json").read_text())
DEVICE = choose_device()
VOCODER = "bigvgan_v2_44khz_128band_512x"
LENGTHS = {"8s": (345, 64, 192), "10s": (431, 80, 240)}
REFERENCE_IN_BFLOAT16 = {
    "mel": 0.0021,
    "vae_encode": 0.015,
    "vae_decode": 0.0042,
    "vocoder": 0.02,
    "synchformer": 0.0075,
    "tiny_clip": 0.0088,
    "tiny_v1_8s": 0.025,
    "tiny_v1_10s": 0.025,
    "tiny_v1_trajectory": 0.019,
    "tiny_v2_8s": 0.033,
    "tiny_v2_10s": 0.03,
    "tiny_v2_trajectory": 0.013,
    "tiny_sep_8s": 0.026,
    "tiny_sep_10s": 0.024,
    "tiny_sep_trajectory": 0.02,
    "mmaudio_small_44k_8s": 0.032,
    "mmaudiosep_small_44k_8s": 0.032,
    "tiny_sep_loss": 0.025,
    "pipeline": 0.022,
}


@pytest.fixture(scope="module")
def files(tmp_path_factory):
    folder = tmp_path_factory.mktemp("kit")
    yield cache(lambda name: save_manifest(folder, name))
    for path in folder.iterdir():  # gigabytes, which pytest would keep
        path.unlink()


@pytest.fixture(params=[torch.float32, torch.bfloat16], ids=["float32", "bfloat16"])
def dtype(request, monkeypatch):
    if request.param == torch.bfloat16 and not has_bfloat16(DEVICE):
        pytest.skip("This device computes in float32.")
    monkeypatch.setattr(torch.backends.cudnn, "allow_tf32", False)
    return request.param


@pytest.fixture
def load(files, dtype):
    return lambda kind, name: kind.load(Weights.read(files(name)), DEVICE, dtype)


@pytest.fixture
def compare(dtype):
    def compare(case, **arrays):
        half = dtype == torch.bfloat16
        bound = 2 * REFERENCE_IN_BFLOAT16[case] if half else CASES[case]["tolerance"]
        expected = np.load(KIT / "vectors" / f"{case}.npz")
        assert set(arrays) == set(expected)
        errors = {n: seeded.relative_l2(a.detach().cpu(), expected[n]) for n, a in arrays.items()}
        print(f"{case} {dtype}: {max(errors.values()):.2g} of {bound:.2g}")
        assert all(error <= bound for error in errors.values()), errors

    return compare


def tensor(array):
    return torch.from_numpy(array).to(DEVICE)


def flow_inputs(name, lengths, batch=1):
    return {key: tensor(value) for key, value in seeded.flow_inputs(name, lengths, batch).items()}


def features(inputs, video, text):
    """`video` is whether each example has it; `text` names an input, or is None."""
    shown = torch.tensor(video, device=DEVICE).reshape(-1, 1)
    given = torch.full_like(shown[:, 0], text is not None)
    clips, sync = inputs["clip"], inputs["sync"]
    masks = (shown.expand(stream.shape[:2]) for stream in (clips, sync))
    return Features(clips, next(masks), sync, next(masks), inputs[text or "text"], given)


def velocity(network, inputs, video=True, guidance=4.5, negative=None):
    wanted, null = features(inputs, video, "text"), features(inputs, False, negative)
    mixture = inputs["mixture"] if network.config.separates else None
    return guided_velocity(network, wanted, null, inputs["x"].shape[1], guidance, mixture)


def end_point(network, inputs, **query):
    field = velocity(network, inputs, **query)
    return network.restore(integrate(field, inputs["x"], 25, lambda: None))


def test_conformance_mel(compare):
    compare("mel", mel=log_mel(tensor(seeded.waveform("mel", 44032))[None]).mT)


def test_conformance_vae_encode(load, compare):
    mean, logvar = load(vae.Encoder, "v1-44")(tensor(seeded.log_mel("vae_encode", 86)).mT)
    compare("vae_encode", mean=mean.mT, logvar=logvar.mT)


def test_conformance_vae_decode(load, compare):
    latents = tensor(seeded.unit("vae_decode", (1, 40, 43)))
    compare("vae_decode", mel=load(vae.Decoder, "v1-44")(latents.mT).mT)


def test_conformance_vocoder(load, compare):
    samples = load(Vocoder, VOCODER)(tensor(seeded.log_mel("vocoder", 22)).mT)
    assert (samples != samples.bfloat16()).float().mean() > 0.9  # float32 at any precision
    compare("vocoder", waveform=samples[None])


def test_conformance_synchformer(load, compare):
    frames = np.stack([seeded.image(f"synchformer/{i}", 224, 224) for i in range(24)])
    network = load(Synchformer, "synchformer_state_dict")
    segments = network(torch.from_numpy(frames), torch.arange(24).unfold(0, 16, 8))
    compare("synchformer", features=segments.flatten(0, 1)[None])


def test_conformance_tiny_clip(load, compare):
    pytest.importorskip("open_clip")
    prompts = ["", "a dog barking", "  Rain &amp; THUNDER,\tit's 42 cafés!", "violin " * 90]
    frames = torch.from_numpy(np.stack([seeded.image(f"clip/{i}", 384, 384) for i in range(2)]))
    tokens = clip.tokenizer()(prompts)
    assert np.array_equal(tokens, np.load(KIT / "vectors" / "tiny_clip.npz")["tokens"])
    compare(
        "tiny_clip",
        tokens=tokens,
        text=load(clip.TextTower, "tiny_clip")(prompts),
        image=load(clip.ImageTower, "tiny_clip")(frames, torch.arange(2)[:, None])[:, 0],
    )


@pytest.mark.parametrize("case", [case for case in CASES if case.endswith(("_8s", "_10s"))])
def test_conformance_velocity(load, compare, case):
    name, seconds = case.rsplit("_", 1)
    network, inputs = load(Transformer, name), flow_inputs(case, LENGTHS[seconds])
    queries = {
        "video_text": {"guidance": 1},
        "text_only": {"guidance": 1, "video": False},
        "guided": {},
        "guided_negative": {"negative": "negative"},
    }
    at = inputs["x"], torch.tensor([0.37], device=DEVICE)
    compare(
        case, **{a: velocity(network, inputs, **queries[a])(*at) for a in CASES[case]["arrays"]}
    )


@pytest.mark.parametrize("case", [case for case in CASES if case.endswith("_trajectory")])
def test_conformance_trajectory(load, compare, case):
    network = load(Transformer, case.removesuffix("_trajectory"))
    short, long = (flow_inputs(case, lengths) for lengths in LENGTHS.values())
    arrays = {
        "video_8s": end_point(network, short),
        "text_negative_10s": end_point(network, long, video=False, negative="negative"),
    }
    if network.config.separates:
        normalised = short | {"mixture": network.normalise(short["mixture"])}
        arrays["video_8s_normalised_mixture"] = end_point(network, normalised)
    compare(case, **arrays)


def test_conformance_tiny_sep_loss(files, dtype, compare):
    weights = Weights.read(files("tiny_sep"))
    network = weights.fill(Transformer.fitting(weights), DEVICE, torch.float32)
    trained = [weight.requires_grad_() for weight in fine_tuned(network)]
    inputs = flow_inputs("tiny_sep_loss", LENGTHS["8s"], 4)
    target, epsilon = (
        tensor(seeded.unit(f"tiny_sep_loss/{name}", (4, 345, 40)))
        for name in ("target", "posterior")
    )
    given = features(inputs, [True, False, True, False], "text")
    given = given._replace(text_given=torch.tensor([True, True, False, False], device=DEVICE))
    t = torch.tensor([0.1, 0.37, 0.62, 0.9], device=DEVICE)
    latents = target + 0.5 * epsilon, inputs["mixture"] + 0.25 * epsilon
    with torch.autocast(DEVICE.type, torch.bfloat16, enabled=dtype == torch.bfloat16):
        loss = flow_loss(network, *latents, given, t, inputs["x"])
    loss.mean().backward()
    norm = torch.nn.utils.get_total_norm([w.grad for w in trained if w.grad is not None])
    bias = network.audio_input_proj[0].bias
    compare("tiny_sep_loss", loss=loss, input_bias_grad=bias.grad, grad_norm=norm[None])


def test_conformance_pipeline(load, compare):
    heard = log_mel(tensor(seeded.waveform("pipeline", 31744))[None])
    epsilon = tensor(seeded.unit("pipeline/posterior", (1, 31, 40)))
    mixture = vae.draw(*load(vae.Encoder, "v1-44")(heard), epsilon)
    inputs = flow_inputs("pipeline", (31, 5, 8)) | {"mixture": mixture}
    latent = end_point(load(Transformer, "tiny_sep"), inputs, negative="negative")
    waveform = load(Vocoder, VOCODER)(load(vae.Decoder, "v1-44")(latent))
    compare("pipeline", latent=latent, waveform=waveform[None])


def stand_in(name):
    tensors = {k: torch.empty(shape, device="meta") for k, (shape, _) in manifest(name).items()}
    return Weights(Path(name), tensors, {})


@pytest.mark.parametrize("name", sorted(p.name[:-8] for p in (KIT / "manifests").glob("mmaudio*")))
def test_conformance_of_every_size_to_its_manifest(name):
    weights = stand_in(name)
    state = Transformer.fitting(weights).state_dict()
    assert {k: t.shape for k, t in state.items()} == {
        k: t.shape for k, t in weights.tensors.items()
    }


def test_conformance_of_clip_to_its_manifest():
    open_clip = pytest.importorskip("open_clip")
    weights = stand_in("clip_dfn5b_vit_h_14_378")
    text, image = clip.TextTower.fitting(weights), clip.ImageTower.fitting(weights)
    used = {*text.state_dict(), *(f"visual.{key}" for key in image.state_dict())}
    assert set(weights.tensors) - used == {"text_projection", "logit_scale"}
    config = open_clip.get_model_config("ViT-H-14-378-quickgelu")
    heads = config["vision_cfg"]["width"] // config["vision_cfg"]["head_width"]
    assert image.transformer.resblocks[0].attn.num_heads == heads
    assert text.transformer.resblocks[0].attn.num_heads == config["text_cfg"]["heads"]
