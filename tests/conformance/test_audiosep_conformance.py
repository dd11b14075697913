"""AudioSep at full size against what its authors' code computes from the same seeded weights."""

from pathlib import Path

import numpy as np
import pytest
import torch

import audiosep_files
import seeded
from mmsep_daemon.engines.audiosep import layout
from mmsep_daemon.engines.audiosep.unet import HOP, N_FFT, analyse
from mmsep_daemon.engines.device import choose_device, has_bfloat16
from mmsep_daemon.engines.weights import Weights

VECTORS = Path(__file__).parent / "vectors"
TOLERANCE = 1e-4
DEVICE = choose_device()


@pytest.fixture(scope="module")
def weights(tmp_path_factory):
    path = audiosep_files.write(tmp_path_factory.mktemp("full"), audiosep_files.full_size())
    weights = Weights.read(path["audiosep"])
    layout.check(weights)
    yield weights
    path["audiosep"].unlink()


@pytest.fixture(autouse=True)
def without_tf32():
    """Matrix products do without it by default."""
    with torch.backends.cudnn.flags(enabled=True, allow_tf32=False):
        yield


def outputs(network, names):
    """Gathers what each named module returns, call by call."""
    seen = {name: [] for name in names}
    for name, calls in seen.items():
        network.get_submodule(name).register_forward_hook(
            lambda module, inputs, output, calls=calls: calls.append(output.cpu())
        )
    return seen


def separated(network, case, length):
    mixture = torch.from_numpy(seeded.waveform(f"{case}/mixture", length))[0].to(DEVICE)
    condition = torch.from_numpy(seeded.unit(f"{case}/condition", (1, 512)))[0].to(DEVICE)
    spectrum = analyse(mixture)
    target = (spectrum * network(spectrum, condition / condition.norm(), lambda: None)).cpu()
    window = torch.hann_window(N_FFT)
    return torch.istft(target.T, N_FFT, HOP, window=window, length=length)[None, None]


def assert_conforms(actual, expected):
    assert set(actual) == set(expected)
    errors = {name: seeded.relative_l2(actual[name], expected[name]) for name in expected}
    assert all(error <= TOLERANCE for error in errors.values()), errors


def test_conformance_audiosep_separator(weights):
    expected = dict(np.load(VECTORS / "audiosep_separator.npz"))
    network = layout.load_unet(weights, DEVICE, torch.float32)
    seen = outputs(network.base, [name for name in expected if "waveform" not in name])
    actual = {"waveform": separated(network, "audiosep", 41777)}
    actual["bn0"] = seen.pop("bn0")[0][None, None, ::4, ::16]
    actual["after_conv"] = torch.cat(seen.pop("after_conv"), 2)[..., ::4, ::16]
    for name, (output,) in seen.items():
        _, channels, frames, bins = output.shape
        actual[name] = output[:, :: channels // 8, :: max(1, frames // 10), :: bins // 16]
    actual["short_waveform"] = separated(network, "audiosep_short", 10000)
    assert_conforms(actual, expected)


def test_conformance_audiosep_text(weights):
    expected = dict(np.load(VECTORS / "audiosep_text.npz"))
    ids, real = (torch.from_numpy(expected.pop(name)) for name in ("input_ids", "attention_mask"))
    encoder = layout.load_text(weights, DEVICE)
    seen = outputs(encoder, ["text_branch.embeddings", "text_branch.encoder.layer", "text_branch"])
    queries = [row[shown.bool()].long().to(DEVICE) for row, shown in zip(ids, real, strict=True)]
    embedding = torch.stack([encoder(query) for query in queries]).cpu()
    embedded, encoded, pooled = seen.values()
    actual = {
        "embedding": embedding,
        "embedded": torch.stack([tokens[:2] for tokens in embedded]),
        "first_token": torch.stack([tokens[0] for tokens in encoded]),
        "pooled": torch.stack(pooled),
    }
    assert_conforms(actual, expected)


@pytest.mark.skipif(not has_bfloat16(DEVICE), reason="this device never runs in bfloat16")
def test_bfloat16_stays_near_the_reference(weights):
    expected = np.load(VECTORS / "audiosep_separator.npz")
    network = layout.load_unet(weights, DEVICE, torch.bfloat16)
    for name, case in (("waveform", "audiosep"), ("short_waveform", "audiosep_short")):
        actual = separated(network, case, expected[name].shape[-1])
        assert seeded.relative_l2(actual, expected[name]) < 0.03
