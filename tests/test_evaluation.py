"""`mmsep eval`: its measures on sounds with known answers, and the command on real folders."""

import csv
import json
import sys
from html.parser import HTMLParser

import numpy as np
import pytest

import mmaudio_files
from helpers import lines, mmsep, noise, read, stems, write
from mmsep_clients.cli.demo import RATE, rain, siren
from mmsep_daemon.evaluation import __main__ as command
from mmsep_daemon.evaluation import measures, page
from mmsep_daemon.evaluation.cases import Case
from mmsep_daemon.evaluation.results import Fault, Results, Timing, Trial, summarise
from mmsep_daemon.evaluation.sounds import Sound
from mmsep_daemon.evaluation.trials import Bench, request_for
from mmsep_protocol.console import run_command
from mmsep_protocol.sdr import si_sdr
from videos import flashing, write_video

MARKUP = "<script>alert('é')<img src=x>&amp;"


def knocks(times, rate=48000, seconds=3):
    samples = np.zeros((1, seconds * rate), np.float32)
    knock = noise(1, rate // 5) * np.exp(-np.arange(rate // 5) / rate * 40)
    for time in times:
        samples[:, round(time * rate) :][:, : rate // 5] += knock
    return Sound(samples, rate)


class Parsed(HTMLParser):
    def __init__(self, path):
        super().__init__()
        self.tags, self.addresses, self.text = set(), [], ""
        self.feed(path.read_text("utf-8"))

    def handle_starttag(self, tag, attributes):
        self.tags.add(tag)
        self.addresses += [value for name, value in attributes if name in ("src", "href")]

    def handle_data(self, data):
        self.text += data


@pytest.fixture
def evaluate(tmp_path, monkeypatch, capsys):
    """The command, in this process, since torch is slow to start."""

    def run(*args):
        monkeypatch.setattr(sys, "argv", ["eval", *map(str, args), "--json"])
        status = run_command(command.main)
        return status, json.loads(capsys.readouterr().out)

    monkeypatch.chdir(tmp_path)
    return run


def test_si_sdr_ignores_level_and_is_finite_for_silence():
    truth, other = noise(1, 100000), noise(1, 100000, seed=1)
    assert si_sdr(3 * (truth + other / 10), truth) == pytest.approx(20, abs=0.1)
    assert si_sdr(0 * truth, truth) == pytest.approx(-30)


def test_log_mel_distance_hears_level_and_time_and_not_phase():
    truth = knocks([0.5, 1.5])
    turned = np.fft.irfft(1j * np.fft.rfft(truth.samples)).astype(np.float32)
    assert si_sdr(turned, truth.samples) < -20
    assert measures.mel_distance(Sound(turned, 48000), truth) < 0.1
    assert measures.mel_distance(knocks([1, 2]), truth) > 3
    for level in (1, 1e-4):
        hiss, half = (Sound(noise(2, 48000) * level * gain, 48000) for gain in (1, 0.5))
        assert measures.mel_distance(half, hiss) == pytest.approx(6.02, abs=0.01)
        assert measures.mel_distance(half, hiss, match_level=True) < 0.01
        assert measures.leakage(half, hiss) == pytest.approx(-6.02, abs=0.01)


@pytest.mark.parametrize("rate", [8000, 44100])
def test_onsets_are_found_and_each_meets_one_hit(rate):
    found = measures.onsets(knocks([0, 0.53, 1.2, 2.5], rate))
    assert found == pytest.approx([0, 0.53, 1.2, 2.5], abs=0.006)
    errors = measures.timing_errors(found, [0.5, 0.56, 1.1, 2.55])
    assert errors == pytest.approx([0.03, -0.05], abs=0.006)
    assert measures.onsets(knocks([], rate)) == []


def test_groups_pool_their_hits_and_count_their_failures():
    def trial(**fields):
        return Trial(1, "a", "task", "generate", "", "picture", "m", **fields)

    timings = Timing(1, 1, 0, 40), Timing(9, 3, 2, 20), Timing(2, 0, 1, None)
    (group,) = summarise([*(trial(timing=t) for t in timings), trial(error=Fault("x", "y"))])
    assert (group.scored, group.failed, group.timing) == (3, 1, Timing(12, 4, 3, 25))


@pytest.fixture
def mixtures(tmp_path):
    """As the separation benchmark lays them out."""
    (folder := tmp_path / "set").mkdir()
    parts = {"siren": siren()[: 3 * RATE, 0], "rain": rain(np.random.default_rng(0))[: 3 * RATE, 0]}
    for name, part in parts.items():
        write(folder / f"{name}.mix.wav", sum(parts.values()))
        write(folder / f"{name}.target.wav", part)
    (folder / "queries.tsv").write_text(
        "id\ttask\tquery\tother\nsiren\teffects\tsiren\train\nrain\teffects\train\tsiren\n"
    )
    return folder


def test_the_score_is_that_of_the_daemons_own_stems(mixtures, client, tmp_path):
    done = mmsep("eval", mixtures, "--json", cwd=tmp_path)
    ((group,),) = (summary["groups"] for summary in lines(done))
    gains = []
    for name in ("siren", "rain"):
        mix, target = (mixtures / f"{name}.{role}.wav" for role in ("mix", "target"))
        made = stems(client.separate(mix, name).wait())[0]
        gains.append(si_sdr(made, read(target)) - si_sdr(read(mix), read(target)))
    assert (done.returncode, group["kind"], group["model"], group["scored"]) == (
        0,
        "text",
        "builtin",
        2,
    )
    assert group["scores"]["si_sdri_db"]["mean"] == pytest.approx(np.mean(gains), abs=0.01)
    assert group["scores"]["mel_db"]["mean"] < group["scores"]["mix_mel_db"]["mean"]


def test_bad_rows_are_named_and_left_out_and_text_stays_text(mixtures, evaluate, tmp_path):
    write(mixtures / "short.wav", noise(1, 100))
    write(mixtures / "silent.wav", np.zeros(3 * RATE))
    (mixtures / "damaged.wav").write_text("not audio")
    with (mixtures / "queries.tsv").open("w", encoding="utf-8-sig", newline="") as file:
        csv.writer(file, delimiter=";").writerows(
            [
                ("ID", "Task", "Query", "Mode", "Mix", "Target", "Negative"),
                (MARKUP, MARKUP, "siren", "", "siren.mix.wav", "siren.target.wav", "rain"),
                ("siren", "", "dog", "absent"),
                (MARKUP, "", "siren"),
                ("siren", "", "xqzzy"),
                *(
                    ("siren", "", "siren", "", "", f"{n}.wav")
                    for n in ("short", "silent", "damaged")
                ),
            ]
        )
    status, summary = evaluate(mixtures, "--model", "builtin")
    trials = json.loads((tmp_path / "mmsep-eval" / "results.json").read_text("utf-8"))["trials"]
    assert status == 1
    assert [t["error"]["code"] if "error" in t else t["kind"] for t in trials] == [
        "text", "text+negative", "text",
        "file_not_found", "unknown_query", "bad_request", "bad_request", "unreadable_audio",
    ]  # fmt: skip
    absent = read(tmp_path / "mmsep-eval" / trials[2]["estimate"])
    ratio = np.sum(absent**2) / np.sum(read(mixtures / "siren.mix.wav") ** 2)
    assert trials[2]["scores"] == {"leakage_db": pytest.approx(max(-120, 10 * np.log10(ratio)))}
    assert sum(group["failed"] for group in summary["groups"]) == 5
    found = Parsed(tmp_path / "mmsep-eval" / "index.html")
    assert f"{MARKUP}: siren" in found.text
    assert "script" not in found.tags
    assert len(found.addresses) == 12
    assert all((tmp_path / "mmsep-eval" / address).is_file() for address in found.addresses)


def test_refusals_and_earlier_results(mixtures, evaluate, tmp_path):
    def code(*args):
        return evaluate(*args)[1]["error"]["code"]

    assert code(tmp_path) == "file_not_found"
    assert code(mixtures, "--model", "nobody") == "unknown_model"
    assert code(mixtures, "--model", "builtin", "--render", "resynth") == "unsupported"
    assert code(mixtures, "--kinds", "picture") == code(mixtures, "--every", 0) == "bad_request"
    assert code(mixtures, "-o", mixtures) == "unwritable_output"
    (tmp_path / "mmsep-eval").mkdir()
    assert evaluate(mixtures, "--every", 2)[1]["page"] == str(
        tmp_path / "mmsep-eval-2" / "index.html"
    )


def test_a_kind_that_the_model_does_not_take_is_skipped_with_the_reason(mixtures, evaluate):
    write_video(mixtures / "door.mp4", flashing(0.5), 1)
    (mixtures / "queries.tsv").write_text("id,query,mode,onsets\nrain,rain\ndoor,,generate,0.5\n")
    status, summary = evaluate(mixtures, "--model", "builtin")
    assert (status, len(summary["groups"])) == (0, 1)
    assert '"builtin" cannot' in summary["skipped"]["generate by picture"]


def test_foley_with_a_query_is_asked_by_picture_and_by_hits():
    case = Case(2, "a", "", "generate", "door", "rain", None, None, "a.mp4", (0.5,))
    assert case.kinds() == ["picture", "text+picture", "text+hits"]
    args = command.build_parser().parse_args(["folder"])
    seen, told = (request_for(case, kind, args) for kind in ("text+picture", "text+hits"))
    assert (seen.hits, told.hits, told.picture) == (None, (0.5,), ())


def test_ctrl_c_keeps_what_was_scored(mixtures, evaluate, monkeypatch):
    def run(self, trial, *rest, run=Bench.run):
        if trial.id == "rain":
            raise KeyboardInterrupt
        run(self, trial, *rest)

    monkeypatch.setattr(Bench, "run", run)
    status, summary = evaluate(mixtures)
    assert (status, summary["complete"], summary["groups"][0]["scored"]) == (130, False, 1)


def test_picture_and_foley_rows_and_the_export(mixtures, evaluate, tmp_path, own_home):
    mmaudio_files.write(tmp_path / "files")
    added = mmsep("models", "add", "files", "--name", "sep", "--mixture", "normalised")
    assert added.returncode == 0, added.stderr
    write_video(mixtures / "siren.mp4", flashing(0.5, 1.5), 3)
    write(mixtures / "door.target.wav", knocks([0.5, 1.5], 16000, 2).samples, 16000)
    (mixtures / "queries.tsv").write_text(
        'id\tquery\tmode\tvideo\tonsets\nsiren\ta "siren", far\n'
        "door\t\tgenerate\tsiren.mp4\t0,5 1,5"
    )
    status, summary = evaluate(
        mixtures, "--model", "sep", "--steps", 1, "--av-benchmark", "-o", "out"
    )
    names = [f"sep.{group['mode']}.{group['kind']}" for group in summary["groups"]]
    assert (status, list(summary["skipped"])) == (0, [])
    assert names == [
        "sep.separate.text", "sep.separate.picture", "sep.separate.text+picture",
        "sep.generate.picture",
    ]  # fmt: skip
    assert len({group["scores"]["mel_db"]["mean"] for group in summary["groups"]}) == 4
    exports = tmp_path / "out" / "av-benchmark"
    assert {path.name for path in exports.iterdir()} == set(names)
    foley = read(exports / names[-1] / "pred" / "row000003.wav")
    heard = measures.onsets(Sound(foley, 48000))
    timing = summary["groups"][-1]["timing"]
    assert (foley.shape, timing["hits"], timing["met"] + timing["stray"]) == (
        (1, 96000),
        2,
        len(heard),
    )
    first = exports / names[0]
    assert np.array_equal(read(first / "gt" / "row000002.wav"), read(mixtures / "siren.target.wav"))
    assert (first / "video" / "row000002.mp4").read_bytes() == (mixtures / "siren.mp4").read_bytes()
    with (first / "captions.csv").open(newline="") as file:
        assert list(csv.DictReader(file)) == [{"name": "row000002", "caption": 'a "siren", far'}]


def test_the_page_of_thousands_shows_the_worst_the_best_and_few_between(tmp_path):
    path = write(tmp_path / "a.wav", noise(1, 800), 8000)
    trials = [
        Trial(n, f"id{n}", "", "separate", "dog", "text", "m", "a.wav", {"si_sdri_db": -n / 100})
        for n in range(4001)
    ] + [Trial(n, "bad", f"task {n}", "", "", error=Fault("x", "why")) for n in range(3)] * 2000
    results = Results(
        mmsep="1", folder="f", device="cpu", settings={}, complete=True, skipped={},
        groups=summarise(trials), trials=trials,
    )  # fmt: skip
    case = Case(0, "", "", "separate", "dog", "", path, path, None, None)
    page.write_page(results, dict.fromkeys(range(4001), case), tmp_path)
    pictures = [name for name in Parsed(tmp_path / "index.html").addresses if "jpg" in name]
    assert pictures == [f"examples/{n:06}.text.jpg" for n in (4000, 3000, 2000, 1000, 0)]
    assert (tmp_path / "index.html").stat().st_size < 20_000
