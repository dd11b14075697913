"""From a library to clips, and from clips to the paper's mixtures."""

import numpy as np
import pytest
import torch

from helpers import noise, refused, write
from mmsep_daemon.engines.flow.transformer import Config
from mmsep_daemon.training.paper import disk
from mmsep_daemon.training.paper.clips import Cutter
from mmsep_daemon.training.paper.examples import Examples, split
from mmsep_daemon.training.paper.library import find_recordings
from mmsep_daemon.training.paper.prepared import Clip, Index, Prepared, Towers, quantise
from mmsep_daemon.training.paper.recipe import Recipe

CONFIG = Config(64, 1, 1, clip=2, sync=2, text=1)
LENGTH = 31744  # of an example of 0.7 s
SOUNDS = ["0", "1", "2"]


def touch(folder, *names):
    for name in names:
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).touch()


def found(folder, source=None, warnings=None):
    warn = pytest.fail if warnings is None else warnings.append
    recordings = find_recordings([source or folder], warn)
    return {r.path.relative_to(folder).as_posix(): r.captions for r in recordings}


@pytest.mark.parametrize(
    ("text", "encoding"),
    [
        ('path,caption\nfx/é.wav,"door, slow"\nb.wav,dog\n', "utf-8"),
        ('Path;Label;Notes\r\nfx\\é.wav;Door,  slow;"a;b"\r\n;;\r\nb.wav;DOG\r\n', "utf-8-sig"),
        ("sep=;\nfile;description\nfx/é.wav;door, slow\nb.wav;dog", "utf-8"),
        ("path\tlabel\tcaption\rfx/é.wav\tx\tdoor, slow\rb.wav\tdog\t\r", "utf-8-sig"),
    ],
)
def test_a_manifest_reads_the_same_however_it_was_saved(tmp_path, text, encoding):
    touch(tmp_path, "fx/é.wav", "b.wav", "unlisted/c.wav")
    (sheet := tmp_path / "My list.csv").write_bytes(text.encode(encoding))
    expected = {"fx/é.wav": ("door, slow",), "b.wav": ("dog",)}
    assert found(tmp_path) == found(tmp_path, sheet) == expected


def test_only_train_rows_are_read_and_a_bad_row_is_named(tmp_path):
    rows = "a,dog,train", "a,bark,Train", "b,cat,test", "c,cow,train", "c,cow,val", "d,x,y,train"
    touch(tmp_path, "set/b")
    (sheet := tmp_path / "set/manifest.csv").write_text("\n".join(["path,label,split", *rows]))
    assert found(tmp_path, warnings=(warnings := [])) == {"set/a": ("dog", "bark")}
    assert [w.partition(".csv")[0] + ".csv" for w in warnings] == [f"Skipped: row 7 of {sheet}"]
    sheet.write_text("path,label,split\nb,cat,test")
    with refused("bad_request", 'the split "train"'):
        found(tmp_path)
    sheet.write_text("b,cat")
    with refused("bad_request", "no header"):
        found(tmp_path)


def test_captions_come_from_sidecars_or_else_folders(tmp_path):
    touch(tmp_path, "train/car_horn/a.WAV", "train/car_horn/._a.WAV", "train/car_horn/b.mp4")
    touch(tmp_path, "test/dog/c.wav", "d.flac", "e.wav", "cover.jpg")
    (tmp_path / "train/car_horn/b.txt").write_text("A lorry\r\nhoots\r\n", "utf-8-sig")
    (tmp_path / "d.flac.txt").write_text("rain")
    (tmp_path / "train/loop").symlink_to(tmp_path)
    assert found(tmp_path) == {
        "d.flac": ("rain",),
        "e.wav": (),
        "train/car_horn/a.WAV": ("car horn",),
        "train/car_horn/b.mp4": ("a lorry hoots",),
    }


def cut(folder, audio, rate=44100):
    tensors, _ = Cutter(None, CONFIG, 8, folder).cut(write(folder / "a.wav", audio, rate), None)
    return tensors["samples"].numpy() / 32767


def test_a_recording_gives_up_to_five_spread_clips_at_its_own_peak(tmp_path):
    audio = noise(1, 60 * 44100)[0] * np.linspace(0.1, 1, 60 * 44100)
    starts = np.linspace(0, len(audio) - 357210, 5).astype(int)
    expected = np.stack([audio[at : at + 357210] for at in starts]) * 0.95 / np.abs(audio).max()
    assert np.abs(cut(tmp_path, audio) - expected).max() < 2e-5
    assert cut(tmp_path, audio[: 17 * 8000], 8000).shape == (2, 357210)
    assert cut(tmp_path, audio[: 5 * 8000], 8000).shape == (1, 5 * 44100)


def test_sound_is_not_lost_to_silence_or_to_opposite_channels(tmp_path):
    event = np.zeros(100 * 8000)
    event[15 * 8000 : 16 * 8000] = np.sin(np.arange(8000) / 3) / 100  # between two spread clips
    for audio in (event, np.stack([event, -event])):
        (clip,) = cut(tmp_path, audio, 8000)
        assert np.abs(clip).max() == pytest.approx(0.95, abs=0.1)


@pytest.fixture(scope="module")
def data(tmp_path_factory):
    """Each caption's clips are one tone, and its text feature is its number."""
    clips = [Clip(str(n), 0, (SOUNDS[n % 3],), str(n // 2), str(n)) for n in range(12)]
    index = Index(seconds=0.7, towers=Towers(2, 2, 1, {"clip": ""}), clips=clips)
    data = Prepared(tmp_path_factory.mktemp("set"), index)
    for n, clip in enumerate(clips):
        wave = 0.9 * torch.sin(2 * torch.pi * torch.arange(35280) * (1 + n % 3) / 32)
        picture = {
            "clip": torch.ones(5, 2),
            "clip_shown": torch.ones(5, dtype=bool),
            "sync": torch.ones(8, 2),
            "sync_shown": torch.ones(8, dtype=bool),
        }
        disk.save(data.clips_file(clip.key), {"samples": quantise(wave[None])} | picture)
        disk.save(data.caption_file(SOUNDS[n % 3]), {"text": torch.full((77, 1), n % 3.0)})
    return data


def tones(samples):
    """Each tone's amplitude."""
    return torch.fft.rfft(samples).abs()[:, LENGTH // 32 :: LENGTH // 32][:, :3] * 2 / LENGTH


def test_mixtures_are_the_papers(data):
    batch = split(data, CONFIG, Recipe(absent=0, held_out=0))[0].batch(range(400))
    asked = batch.features.text[:, 0].long()
    rest = batch.mixture - batch.target
    assert asked[:12].flatten().bincount().tolist() == [4, 4, 4]
    assert tones(batch.target).gather(1, asked).min() > 0.1
    assert tones(rest).gather(1, asked).max() < 1e-3
    snr = 10 * (batch.target.square().sum(1) / rest.square().sum(1)).log10()
    assert snr.quantile(torch.tensor([0, 0.5, 1])).tolist() == pytest.approx([-15, 0, 15], abs=1.5)
    assert snr.abs().max() < 15.01
    assert batch.mixture.abs().max() <= 1
    shown, named = batch.features.clip_shown[:, 0], batch.features.text_given
    assert torch.equal(shown, batch.features.sync_shown[:, 0])
    assert [float(x.float().mean()) for x in (shown, named)] == pytest.approx([0.9, 0.9], abs=0.04)
    assert (shown != named).float().mean() > 0.1
    assert float(batch.t.logit().std()) == pytest.approx(1, abs=0.1)


def test_an_absent_sound_is_asked_for_is_not_in_the_mixture_and_has_a_silent_target(data):
    clips = data.index.clips
    batch = Examples(data, CONFIG, clips, clips, 0, absent=0.4, dropped=0.5).batch(range(300))
    absent = ~batch.target.any(1)
    queried = batch.features.text_given | batch.features.clip_shown[:, 0]
    assert float(absent[queried].float().mean()) == pytest.approx(0.4, abs=0.1)
    assert not absent[~queried].any()
    heard = tones(batch.mixture[absent])
    assert heard.gather(1, batch.features.text[absent, 0].long()).max() < 1e-3
    assert heard.sum(1).median() > 0.5


def test_an_example_depends_only_on_the_seed_and_its_number(data):
    def mixtures(numbers, seed=0):
        return split(data, CONFIG, Recipe(seed=seed))[0].batch(numbers).mixture

    assert torch.equal(mixtures(range(20))[[17, 3]], mixtures([17, 3]))
    assert not torch.equal(mixtures([3]), mixtures([3], seed=1))


def test_held_out_groups_are_never_heard_in_training(data):
    training, validation = split(data, CONFIG, Recipe(held_out=0.3))
    held = {clip.group for clip in validation.targets}
    assert len(held) == 2
    assert held.isdisjoint(clip.group for clip in [*training.targets, *training._interferers])


def test_one_caption_cannot_be_mixed_with_itself(data):
    with refused("bad_request", 'nothing to mix "0" with'):
        Examples(data, CONFIG, data.index.clips[::3], data.index.clips[::3], 0)
