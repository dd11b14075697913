"""The bridge's parsers and its memory, without a socket."""

import struct
from contextlib import suppress
from ipaddress import ip_address
from pathlib import Path

import pytest
from hypothesis import given
from hypothesis import strategies as st
from pythonosc.osc_message import OscMessage
from pythonosc.osc_message_builder import OscMessageBuilder

from helpers import refused
from mmsep_clients.osc import arguments, ledger, settings, wire
from mmsep_clients.osc.__main__ import build_parser
from mmsep_clients.osc.arguments import Released, Request
from mmsep_clients.osc.folders import Folders
from mmsep_protocol.errors import MmsepError

LOOPBACK = ip_address("127.0.0.1")
TEXT = st.text(st.characters(exclude_characters="\0", codec="utf-8"), max_size=12)
LIKELY = st.sampled_from(["", "-", "--", "dog", "1:02.5", "-3", "48000smp", "01:00:12;05", 0, 1.0])
ARGUMENT = LIKELY | TEXT | st.none() | st.booleans() | st.floats() | st.integers(-(2**62), 2**62)
WORD = st.text("abcé\"',;$", min_size=1, max_size=8)
TIME = st.floats(0, 1e5) | st.integers(0, 10**5) | st.sampled_from(["1:02,5", "9smp", "1:00:12:05"])


def bundle(*elements):
    return b"#bundle\0" + bytes(8) + b"".join(struct.pack(">i", len(e)) + e for e in elements)


def typed(tags, *values):
    builder = OscMessageBuilder("/a")
    for tag, value in zip(tags, values, strict=True):
        builder.add_arg(value, tag)
    return builder.build().dgram


def read(datagram):
    (message,) = wire.decode(datagram)
    return message


@pytest.mark.parametrize(
    ("sent", "meant"),
    [
        (["dog"], (None, "dog", None, None)),
        (["dog", "barking", 12.0, 47.0], (None, "dog barking", 12, 47)),
        (
            ["2 dogs", "1:02.5", "01:00:12;05", "v.mov"],
            ("v.mov", "2 dogs", "1:02.5", "01:00:12;05"),
        ),
        (["dog", 3, "v.mov"], ("v.mov", "dog", 3, None)),
        (["dog", "-", 5], (None, "dog", None, 5)),
        (["", "", "", "v.mov"], ("v.mov", None, None, None)),
        ([None, 1, None, "v.mov"], ("v.mov", None, 1, None)),
        ([0, 4, "v.mov"], ("v.mov", None, 0, 4)),
        (["dog", 0.0, 4.0, 1.0], (None, "dog", 0, 4)),
    ],
)
def test_what_senders_send(sent, meant):
    assert arguments.request("separate", ["a.wav", *sent]) == Request("separate", "a.wav", *meant)


@pytest.mark.parametrize(
    ("sent", "code", "words"),
    [
        ([], "bad_message", "audio is missing"),
        ([7, "dog"], "bad_message", "path belongs"),
        (["a.wav", "dog", -1], "bad_region", "not a time"),
        (["a.wav", "dog", "-1"], "bad_region", "not a time"),
        (["a.wav", "dog", float("nan")], "bad_region", "not a time"),
        (["a.wav", "dog", True], "bad_message", "not a time"),
        (["a.wav", "dog", 1, 2, 3], "bad_message", '"3" is out of place'),
        (["a.wav", "dog", 1, 2, "my", "film.mov"], "bad_message", "out of place"),
    ],
)
def test_misplaced_arguments_are_refused(sent, code, words):
    with refused(code, words):
        arguments.request("separate", sent)


@given(st.lists(WORD, min_size=1, max_size=6), TIME, TIME)
def test_a_query_reads_the_same_whole_or_word_by_word(words, start, end):
    query = " ".join(words)
    for sent in (words, [query]):
        found = arguments.request("separate", ["a", *sent, start, end, "v"])
        assert found == Request("separate", "a", "v", query, start, end)
        found = arguments.request("generate", ["v", *sent, start, end])
        assert found == Request("generate", None, "v", query, start, end)


@given(
    st.sampled_from(list(settings.TASKS)),
    st.lists(ARGUMENT, max_size=7),
    st.lists(st.tuples(st.sampled_from(sorted(settings.names())) | TEXT, ARGUMENT), max_size=2),
)
def test_any_arguments_give_a_request_or_a_refusal(task, sent, options):
    with suppress(MmsepError, Released):
        request = arguments.request(task, ["a.wav", *sent])
        keywords = settings.keywords(request, dict(map(arguments.option, options)))
        assert not {"output", "preview"} & keywords.keys()
        assert (keywords["start"], keywords["end"]) == (request.start, request.end)


@given(ARGUMENT)
def test_any_id_comes_back_as_itself_in_a_plain_type(first):
    if (name := arguments.sender_id([first])) is not None:
        datagram = wire.encode("/a", wire.echo(name))
        assert datagram[5:6] in b"ifs"
        assert {*read(datagram).arguments, *OscMessage(datagram).params} & {name, str(name)}


@given(st.binary(max_size=12), st.integers(0, 100), st.integers(0, 12))
def test_any_damage_gives_messages_of_plain_arguments(patch, place, length):
    whole = bundle(typed("sfd", "dog", 1.5, 2.5), bundle(typed("ihT", 1, 2, True)))
    for message in wire.decode(whole[:place] + patch + whole[place + length :]):
        assert all(isinstance(value, wire.Argument) for value in message.arguments)


def test_bundles_keep_their_order_at_any_depth_and_a_damaged_one_is_dropped():
    first, second = typed("i", 1), typed("i", 2)
    for _ in range(3000):
        first = bundle(first)
    assert [m.arguments for m in wire.decode(bundle(first, second))] == [(1,), (2,)]
    assert not list(wire.decode(bundle(second) + struct.pack(">i", -4)))
    assert not list(wire.decode(bundle(second, second)[:-1]))


def test_types_that_python_osc_would_misread():
    assert read(typed("ss", "a", "b").replace(b",ss", b",Ss")).arguments == ("a", "b")
    assert read(wire.encode("/a", "id", [1, [2]])).arguments == ("id", 1, 2)
    for datagram in (
        typed("sii", "id", 65, 2).replace(b",sii", b",sci"),
        typed("sb", "id", b"blob"),
        typed("sf", "id", 1.5)[:-4],
        typed("ss", "id", "cafe").replace(b"cafe", b"caf\xe9"),
        typed("ss", "id", "x" * 9000),
    ):
        assert read(datagram).fault
        assert read(datagram).arguments == ("id",)


def test_a_float_is_the_number_that_was_typed_and_a_double_is_exact():
    sent = 3600.1, 0.1, 3600.03125, 3600.10009765625
    assert OscMessage(typed("f", 3600.1)).params != [3600.1]
    assert read(typed("fffd", *sent)).arguments == sent


def test_options_are_the_command_lines():
    sent = [("takes", 3.0), ("hits", 0.5, 1e-05, "1:02"), ("--fps", 29.97), ("query", "1950s")]
    request = arguments.request("generate", [])
    found = settings.keywords(request, dict(map(arguments.option, sent)))
    assert (found["takes"], found["fps"], found["query"]) == (3, "29.97", "1950s")
    assert found["hits"] == ["0.5", "0.00001", "1:02"]
    for name, value in [("channels", "1 2"), ("video", "a b.mov"), ("preview", "1"), ("help", "1")]:
        with refused("bad_request", "no option"):
            settings.keywords(request, {name: value})


@pytest.mark.parametrize(("value", "draft"), [("1", True), ("0", False), ("True", True)])
def test_a_draft_is_switched_by_its_value(value, draft):
    request = arguments.request("generate", ["a.mov", "rain"])
    assert settings.keywords(request, {"draft": value})["draft"] is draft


def test_the_oldest_is_forgotten_but_never_an_unfinished_job():
    book = ledger.Ledger()
    book.begin(("h", "long"), ledger.Entry("long", None, {}, None))
    for number in range(ledger.MAX_FINISHED + 5):
        book.prepare(("h", f"never sent {number}"), "seed", "1")
        book.prepare(("h", "greedy"), f"name {number}", "1")
        book.begin(("h", str(number)), ledger.Entry(number, None, {}, None))
        book.end(("h", str(number)), [("done",)])
    assert [bool(book.find(("h", name))) for name in ("4", "5", "long")] == [False, True, True]
    assert book.find(("another host", "long")) is None
    kept = sum(bool(book.options(("h", f"never sent {n}"))) for n in range(number + 1))
    assert kept == ledger.MAX_PREPARED - 1
    assert len(book.options(("h", "greedy"))) == 1


def test_it_is_on_loopback_unless_told_and_elsewhere_needs_folders(tmp_path):
    assert build_parser().parse_args([]).host == LOOPBACK
    for host in ("0.0.0.0", "::", "192.0.2.1"):  # Only judged: nothing is opened.
        with refused("bad_request", "--allow"):
            Folders(ip_address(host), [])
    with refused("file_not_found", "not a folder"):
        Folders(LOOPBACK, [tmp_path / "missing"])


def test_no_spelling_or_link_leads_out_of_the_named_folders(tmp_path):
    inside, link = tmp_path / "media", tmp_path / "link"
    inside.mkdir()
    link.symlink_to(inside)
    (inside / "out").symlink_to(tmp_path)
    folders = Folders(LOOPBACK, [link])
    for name in ("a.wav", "x/../a.wav", inside / "a.wav", link / "a.wav"):
        assert Path(folders.admit(str(name))) == inside / "a.wav"
    assert Path(folders.admit("~/a.wav")).is_relative_to(inside)
    for name in ("../a.wav", "out/a.wav", tmp_path / "media2" / "a.wav", inside / ".." / "a.wav"):
        with refused("bad_request", "outside the folders"):
            folders.admit(str(name))


def test_a_path_as_max_writes_it_on_macos(monkeypatch):
    monkeypatch.setattr("sys.platform", "darwin")
    admit = Folders(LOOPBACK, []).admit
    assert admit("Macintosh HD:/Users/a.wav") == "/Volumes/Macintosh HD/Users/a.wav"
    assert admit("/Users/take 1:/a.wav") == "/Users/take 1:/a.wav"
