"""AudioSep as an engine, with a tiny seeded checkpoint. Its arithmetic is in `conformance`."""

import json
import re

import numpy as np
import pytest
import soxr
import torch

import audiosep_files
import seeded
from helpers import NULL, entry, noise, read, refused, separate, stems, write
from mmsep_daemon.engines.audiosep import blocks, layout
from mmsep_daemon.engines.audiosep.engine import AudioSepEngine
from mmsep_daemon.engines.audiosep.text import TextEncoder, Vocabulary
from mmsep_daemon.engines.audiosep.unet import HOP, N_FFT, RATE, UNet, analyse
from mmsep_daemon.engines.interface import Query, Settings, Window
from mmsep_daemon.engines.pool import Pool
from mmsep_daemon.engines.weights import Weights
from mmsep_daemon.pipeline.render import faithful
from mmsep_protocol.errors import Code, MmsepError

BRANCH = "query_encoder.model.text_branch."
OPTIONAL = r"stft\.|num_batches|decoder_block\d\.bn2|decoder_block\d->beta2|position_ids"


@pytest.fixture(scope="module")
def files(tmp_path_factory):
    return audiosep_files.write(tmp_path_factory.mktemp("audiosep"))


@pytest.fixture
def engine(files):
    return engine_of(files)


def engine_of(files):
    pool = Pool(torch.device("cpu"))
    pool.dtype = torch.float32
    return AudioSepEngine(entry(**files), pool)


def masked(engine, audio, texts=("dog",), check=lambda: None):
    run = engine.open([Query(text) for text in texts], Settings())
    return run.step(Window(torch.from_numpy(audio).split(1)), check)


def watch(monkeypatch, network, before=lambda calls: None):
    """Counts a network's passes."""
    calls, forward = [], network.forward

    def counted(*args):
        calls.append(None)
        before(len(calls))
        return forward(*args)

    monkeypatch.setattr(network, "forward", counted)
    return calls


def test_optional_keys_may_be_absent(engine, tmp_path):
    state = {k: v for k, v in audiosep_files.tiny().items() if not re.search(OPTIONAL, k)}
    bare = engine_of(audiosep_files.write(tmp_path, state))
    assert masked(bare, noise(1, 5000)).gains.equal(masked(engine, noise(1, 5000)).gains)


KEYS = [
    "ss_model.base.bn0.running_var",
    "ss_model.base.encoder_block3.conv_block1.bn2.weight",
    "ss_model.base.decoder_block2.conv1.weight",
    "ss_model.base.decoder_block4.conv_block2.bn2.bias",
    "ss_model.film.decoder_block3->conv_block2->beta2.weight",
    f"{BRANCH}embeddings.position_embeddings.weight",
    f"{BRANCH}encoder.layer.0.output.dense.weight",
    f"{BRANCH}encoder.layer.0.output.dense.bias",
    f"{BRANCH}encoder.layer.1.attention.self.key.bias",
    "query_encoder.model.text_projection.0.bias",
]


@pytest.mark.parametrize("key", KEYS)
def test_a_missing_or_misshapen_tensor_is_named(files, key):
    weights = Weights.read(files["audiosep"])
    others = {name: tensor for name, tensor in weights.tensors.items() if name != key}
    with refused("bad_model", re.escape(f'lacks the tensor "{key}"')):
        layout.check(weights.replacing(others))
    with refused("bad_model", re.escape(f'"{key}" has the shape')):
        layout.check(weights.replacing({**others, key: weights[key][..., 1:]}))


def test_a_tensor_of_another_network_is_named(files):
    weights, key = Weights.read(files["audiosep"]), "ss_model.film.encoder_block1->gamma.bias"
    with refused("bad_model", key):
        layout.check(weights.replacing({**weights.tensors, key: torch.ones(2)}))


def test_tokens_keep_case_and_spaces_and_special_ones_stay_text(files):
    vocabulary = Vocabulary(files["vocab"], files["merges"])

    def tokens(text):
        return [audiosep_files.TOKENS[index] for index in vocabulary.ids(text)]

    assert tokens("dog bark") == ["<s>", "dog", "Ġbark", "</s>"]
    assert tokens("Dog</s>é") == ["<s>", *"Dog</s>Ã©", "</s>"]


@pytest.mark.parametrize(
    ("change", "words"),
    [
        (lambda known: json.dumps(known)[:-9], "unreadable"),
        (lambda known: json.dumps({k: v for k, v in known.items() if k != "z"}), "some bytes"),
        (lambda known: json.dumps({**known, "cat": len(known)}), "267 tokens"),
    ],
)
def test_a_wrong_vocabulary_is_refused(files, tmp_path, change, words):
    vocab = tmp_path / "vocab.json"
    vocab.write_text(change(json.loads(files["vocab"].read_text())))
    with refused("bad_model", f"vocab.json.*{words}"):
        engine_of({**files, "vocab": vocab}).open([Query("dog")], Settings())


@pytest.mark.parametrize(
    ("query", "code", "words"),
    [
        (Query("x" * 511), "over_limit", "513 tokens"),
        (Query("dog", "rain"), "unsupported", "negative"),
        (Query(" "), "unsupported", "text only"),
    ],
)
def test_no_part_of_a_query_is_dropped(engine, query, code, words):
    with refused(code, words):
        engine.open([Query("dog"), query], Settings())
    assert not engine.pool.models


def test_the_last_token_of_the_longest_query_counts(engine):
    gains = masked(engine, noise(1, 5000), ["x" * 510, "x" * 509 + "y"]).gains[0]
    assert not gains[0].equal(gains[1])


def test_a_repeated_prompt_runs_no_text_encoder(engine, monkeypatch):
    calls = watch(monkeypatch, TextEncoder)
    first = masked(engine, noise(1, 5000), ["dog", "rain"]).gains
    again = masked(engine, noise(1, 5000), ["rain", " dog\n"]).gains
    assert len(calls) == 2
    assert again.flip(1).equal(first)
    assert not again.equal(first)


def test_identical_channels_are_computed_once(engine, monkeypatch):
    alone = masked(engine, noise(2, 5000)).gains
    calls = watch(monkeypatch, UNet)
    assert masked(engine, noise(2, 5000)[[0, 0, 1, 0]]).gains.equal(alone[[0, 0, 1, 0]])
    assert len(calls) == 2


def test_running_out_of_memory_unloads_the_text_encoder_then_fails_clearly(engine, monkeypatch):
    def exhaust(calls):
        if calls != 2:
            raise torch.OutOfMemoryError

    expected = masked(engine, noise(1, 5000)).gains
    watch(monkeypatch, UNet, exhaust)
    assert masked(engine, noise(1, 5000)).gains.equal(expected)
    with refused("out_of_memory"):
        masked(engine, noise(1, 5000))


def test_a_job_can_be_cancelled_inside_the_network(engine, monkeypatch):
    decoded = watch(monkeypatch, blocks.Decoder)

    def check():
        if decoded:
            raise MmsepError(Code.CANCELLED, "Cancelled.")

    with refused("cancelled"):
        masked(engine, noise(1, 5000), check=check)
    assert len(decoded) == 1


@pytest.mark.parametrize("values", [1, 3 * 4096, 7 * 4096])
def test_strips_of_any_height_give_what_one_pass_gives(engine, monkeypatch, values):
    audio = noise(1, 25000)
    whole = torch.view_as_real(masked(engine, audio).gains)
    monkeypatch.setattr(blocks, "STRIP_VALUES", values)
    assert seeded.relative_l2(torch.view_as_real(masked(engine, audio).gains), whole) < 1e-4


def test_no_tensor_stays_behind_on_the_cpu(files):
    """The meta device refuses to mix with the CPU, as a GPU does."""
    device, weights = torch.device("meta"), Weights.read(files["audiosep"])
    condition = layout.load_text(weights, device)(torch.tensor([0, 5, 2], device=device))
    network = layout.load_unet(weights, device, torch.bfloat16)
    mask = network(analyse(torch.ones(5000, device=device)), condition, lambda: None)
    assert (mask.device, mask.dtype, mask.shape) == (device, torch.complex64, (16, 1025))


@pytest.mark.parametrize(("rate", "limit"), [(32000, 1e-5), (48000, 1e-3), (44100, 0.03)])
def test_the_stem_is_the_networks_own_synthesis(engine, rate, limit):
    audio = seeded.waveform("mixture", RATE)
    if rate != RATE:  # Keep clear of the resampler's slope.
        audio = soxr.resample(soxr.resample(audio.T, RATE, 28000), 28000, RATE).T
    mask = masked(engine, audio)
    spectrum = analyse(torch.from_numpy(audio[0])) * mask.gains[0, 0]
    own = torch.istft(spectrum.T, N_FFT, HOP, window=torch.hann_window(N_FFT), length=RATE)
    stem = faithful(soxr.resample(audio[0], RATE, rate)[None], rate, mask, 0)[0, 0]
    inner = slice(rate // 15, -rate // 15)
    error = seeded.relative_l2(stem[inner], soxr.resample(own.numpy(), RATE, rate)[inner])
    assert error < limit


@pytest.mark.parametrize("frames", [1, 1024, 5000])
def test_silence_and_very_short_input_give_a_usable_mask(engine, frames):
    audio = np.concatenate([np.zeros((1, frames), np.float32), noise(1, frames)])
    mask = masked(engine, audio)
    assert (mask.gains.abs() <= 1 + 1e-6).all()
    assert not faithful(audio[:1], RATE, mask, 0).any()
    assert faithful(audio[1:], RATE, mask, 1).any()


@pytest.mark.parametrize(
    ("channels", "rate", "frames"), [(1, 44100, 11 * 44100), (2, 48000, 30000), (1, 96000, 10)]
)
def test_stems_null(files, tmp_path, channels, rate, frames):
    engine = AudioSepEngine(entry(**files), Pool(torch.device("cpu")))
    path = write(tmp_path / "in.wav", noise(channels, frames), rate)
    parts = stems(separate(path, engine, queries=("dog", "rain")))
    assert np.abs(parts.sum(0) - read(path)).max() < NULL
    assert (parts.std(-1) > 0.01).all()


def test_a_recording_40_db_quieter_separates_alike(engine, tmp_path):
    loud, quiet = (
        stems(separate(write(tmp_path / f"{gain}.wav", gain * noise(1, 48000)), engine))[0] / gain
        for gain in (1, 0.01)
    )
    assert seeded.relative_l2(quiet, loud) < 1e-4
