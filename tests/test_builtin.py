"""The shipped weights, through the daemon, on a scene that they were not trained on."""

import numpy as np
import pytest
import soxr

from helpers import refused, stems, write
from mmsep_clients import Client
from mmsep_clients.cli.demo import RATE, rain, si_sdr, siren
from mmsep_daemon.engines.builtin.checkpoint import Checkpoint
from mmsep_daemon.engines.builtin.sounds import known_sounds
from mmsep_daemon.engines.catalogue import BUILTIN_WEIGHTS
from puppets import strikes
from videos import write_video

SIREN = siren()[: 8 * RATE, 0]
RAIN = rain(np.random.default_rng(1))[: 8 * RATE, 0]
SCENE = SIREN + RAIN


@pytest.fixture(scope="module")
def find(tmp_path_factory):
    def find(audio, query="siren", rate=RATE, **options):
        path = write(tmp_path_factory.mktemp("scene") / "in.wav", audio, rate, format="WAVEX")
        with Client() as client:
            return stems(client.separate(path, query, **options).wait())[0]

    return find


@pytest.fixture(scope="module")
def plain_db(find):
    return si_sdr(find(SCENE)[0], SIREN)


def test_the_query_decides_what_comes_back(find, plain_db):
    assert plain_db - si_sdr(SCENE, SIREN) > 10
    assert si_sdr(find(SCENE, "rain")[0], RAIN) - si_sdr(SCENE, RAIN) > 8
    assert np.array_equal(find(SCENE, "An AMBULANCE"), find(SCENE, "siren"))


def test_anti_phase_stereo(find, plain_db):
    left, right = find([SCENE, -SCENE])
    assert np.array_equal(left, -right)
    assert si_sdr(left, SIREN) == pytest.approx(plain_db, abs=0.5)


def test_a_recording_40_db_quieter(find, plain_db):
    assert si_sdr(find(SCENE / 100)[0], SIREN) == pytest.approx(plain_db, abs=0.5)


def test_the_centre_of_a_surround_file(find, plain_db):
    loud = 3 * rain(np.random.default_rng(2))[: 8 * RATE].T
    found = find([*loud, SCENE, 0 * SCENE, *loud[:, ::-1]])
    assert si_sdr(found[2], SIREN) == pytest.approx(plain_db, abs=0.5)


@pytest.mark.parametrize("rate", [44100, 96000])
def test_other_rates(find, plain_db, rate):
    scene, truth = (soxr.resample(signal, RATE, rate) for signal in (SCENE, SIREN))
    assert si_sdr(find(scene, rate=rate)[0], truth) == pytest.approx(plain_db, abs=0.5)


def test_a_negative_takes_its_sound_out_of_the_target(find):
    everything, without = (find(SCENE, "effects", negative=n)[0] for n in (None, "siren"))
    assert si_sdr(without, RAIN) > si_sdr(everything, RAIN) + 3


def test_a_negative_that_covers_the_query_does_not_cancel_it(find, plain_db):
    assert si_sdr(find(SCENE, negative="effects")[0], SIREN) > plain_db - 2


def test_a_sound_that_is_not_there_gives_a_quiet_target(find):
    levels = [find(SCENE, query).std() for query in ("speech", "dog", "door knock", "piano", "cow")]
    assert 20 * np.log10(np.median(levels) / SCENE.std()) < -15


def test_an_unknown_query_is_refused_with_the_nearest_sounds(find):
    with refused("unknown_query", r'"trumpet".*nearest sounds that it knows: .*music'):
        find(SCENE, "trumpet")


def test_the_weights_know_the_listed_sounds():
    assert set(
        Checkpoint.load(BUILTIN_WEIGHTS / "separator.safetensors").network.config.sounds
    ) == set(known_sounds())


def knocks(times, hertz):
    """A panel with many modes, of which the high ones die first. One or two would be a drip."""
    rng, since = np.random.default_rng(hertz), np.arange(RATE // 3) / RATE
    modes = hertz * 2 ** rng.uniform(-1, 4, (200, 1))
    rings = np.sin(2 * np.pi * modes * since + rng.uniform(0, 7, modes.shape))
    knock = (rings * np.exp(-(25 + modes / 30) * since) / (1 + (modes / 700) ** 2)).sum(0)
    sound = np.zeros(8 * RATE)
    for time in times:
        sound[round(time * RATE) :][: len(knock)] += knock / 60
    return sound


def test_a_picture_picks_the_knocks_it_shows_and_an_unrelated_one_does_nothing(find, tmp_path):
    seen = knocks([0.6, 1.5, 2.2, 3.4, 4.1, 5.3, 6.0, 7.2], 180)
    mixture = seen + knocks([1.0, 1.85, 2.8, 3.75, 4.7, 5.65, 6.6, 7.6], 200)
    video = write_video(tmp_path / "ball.mp4", strikes(seen), 8, fps=24)
    both = find(mixture, "knocking")[0]
    assert np.std(both - mixture) < 0.2 * mixture.std()
    for query in ("knocking", ()):
        assert si_sdr(find(mixture, query, video=video)[0], seen) > si_sdr(both, seen) + 6
    assert np.array_equal(find(SCENE, video=video), find(SCENE))
