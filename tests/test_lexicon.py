"""The lexicon. `pytest -s -k held_out tests/test_lexicon.py` prints its held-out rates."""

import re
import subprocess
import sys
import tomllib
from collections import Counter

import numpy as np
import pytest
from safetensors.numpy import save_file

from mmsep_daemon.engines.builtin import lexicon as module
from mmsep_daemon.engines.builtin.lexicon import FOLDER, Lexicon, Meaning
from mmsep_protocol.errors import Code, MmsepError

WORDINGS = tomllib.loads((FOLDER / "wordings.toml").read_text("utf-8"))


@pytest.fixture(scope="module")
def lexicon():
    return Lexicon.load()


def wanted(lexicon, text):
    """The sounds asked for; none if the query is refused."""
    try:
        return lexicon.read(text).wanted
    except MmsepError as error:
        assert error.code == Code.UNKNOWN_QUERY
        return ()


@pytest.mark.parametrize(
    "frame", ["{}", "Isolate the sound of the {}!", "distant {}", "loud {} in the background"]
)
def test_every_name_gives_its_sound(lexicon, frame):
    for name in lexicon.names:
        assert lexicon.read(frame.format(name)) == Meaning((name,), ())
        assert wanted(lexicon, frame.format(name.upper().replace(" ", "_"))) == (name,)


def test_wordings_cover_the_sounds_and_do_not_collide(lexicon):
    assert set(WORDINGS["sounds"]) == set(lexicon.names)
    for name, texts in WORDINGS["sounds"].items():
        assert [text for text in texts if wanted(lexicon, text) != (name,)] == []
    for text, names in WORDINGS["combinations"].items():
        assert set(wanted(lexicon, text)) == set(names) <= set(lexicon.names)
    for texts in WORDINGS["unknown"].values():
        assert [text for text in texts if wanted(lexicon, text)] == []


@pytest.mark.parametrize(
    ("text", "sounds", "ruled_out"),
    [
        ("someone walking", ["footsteps"], []),
        ("ocean surf", ["sea waves"], []),
        ("helicoptor", ["helicopter"], []),
        ("dogbark", ["dog barking"], []),
        ("dog and birds", ["dog barking", "birds"], []),
        ("rain, thunder", ["rain", "thunder"], []),
        ("ducks and geese and dogs", ["ducks and geese", "dog barking"], []),
        ("heavy door opening and closing", ["door opening or closing"], []),
        ("dog barking and growling", ["dog barking"], []),
        ("man speaking and laughing", ["man speaking", "laughter"], []),
        ("loud, distant thunder", ["thunder"], []),
        ("quiet but steady rain", ["rain"], []),
        ("nothing but rain", ["rain"], []),
        ("M&E", ["music", "effects"], []),
        ("footsteps on gravel", ["footsteps"], []),
        ("dog barking over the dialogue", ["dog barking"], []),
        ("rain drumming on a tin roof", ["rain"], []),
        ("he sneezes twice", ["sneeze"], []),
        ("my husband snores all night", ["snoring"], []),
        ("a maid vacuuming the hallway", ["vacuum cleaner"], []),
        ("police banging at the door", ["door knock"], []),
        ("exhausted panting", ["breathing"], []),
        ("a train pulling away, but not the ravens arguing", ["train"], ["crow cawing"]),
        ("noise from the fridge", ["machine hum"], []),
        ("noise in the dialogue", ["effects"], []),
        ("animals except dogs", ["animals"], ["dog barking"]),
        ("speech without music or wind", ["speech"], ["music", "wind"]),
        ("voice, not the music", ["speech"], ["music"]),
        ("no music, just dialogue", ["speech"], ["music"]),
        ("remove music, keep dialogue", ["speech"], ["music"]),
        ("everything but the dialogue", ["music", "effects"], ["speech"]),
        ("no music", ["speech", "effects"], ["music"]),
    ],
)
def test_reads(lexicon, text, sounds, ruled_out):
    assert lexicon.read(text) == Meaning(tuple(sounds), tuple(ruled_out))


@pytest.mark.parametrize(
    "text",
    [
        *["", " , ", "the", "loud", "asdfgh", "собака", "\0", "\ud800", "rain " * 200],
        *["quarterly tax report", "purple", "spaceship laser", "zipper", "dolphin clicks"],
        *["fire extinguisher", "a robot walking home", "woman knitting", "a shawm over the rain"],
        *["rain and \N{TRUMPET}", "rain wind", "speech without", "dog without dog"],
    ],
    ids=lambda text: ascii(text[:20]),
)
def test_refuses(lexicon, text):
    assert wanted(lexicon, text) == ()


def test_refusal_quotes_the_unknown_part_and_offers_three_sounds(lexicon):
    with pytest.raises(MmsepError, match='does not know "trumpet"') as caught:
        lexicon.read("rain and trumpet")
    nearest = re.search(r"it knows: (.*?)\. ", str(caught.value))[1].split(", ")
    assert nearest[0] == "music"
    assert len(set(nearest) & set(lexicon.names)) == 3


def test_a_new_wording_needs_no_new_vectors():
    wordings = {**WORDINGS, "sounds": {"rain": ["mizzle"]}}
    lexicon = Lexicon(["rain"], wordings, ["rain"], np.ones((1, 4), np.int8))
    assert wanted(lexicon, "light mizzling") == ("rain",)


def test_another_format_is_refused(tmp_path, monkeypatch):
    for name in ("sounds.toml", "wordings.toml"):
        (tmp_path / name).write_bytes((FOLDER / name).read_bytes())
    (tmp_path / "weights").mkdir()
    save_file({"x": np.ones(1)}, tmp_path / "weights/lexicon.safetensors", {"format": "2"})
    monkeypatch.setattr(module, "FOLDER", tmp_path)
    with pytest.raises(MmsepError, match="format 2"):
        Lexicon.load()


def test_needs_no_torch():
    code = f"import sys, {module.__name__} as m; m.Lexicon.load(); sys.exit('torch' in sys.modules)"
    subprocess.run([sys.executable, "-c", code], check=True)


def test_held_out_rates(lexicon):
    outcomes = Counter()
    for line in HELD_OUT.replace("\n    ", " ").strip().splitlines():
        names, texts = line.split(": ")
        for text in texts.split("; "):
            found = set(wanted(lexicon, text))
            verdict = "right" if found <= set(names.split("|")) else "wrong"
            outcomes[verdict if found else "refused"] += 1
    unknown = " ".join(HELD_OUT_UNKNOWN.split()).split("; ")
    refused = sum(not wanted(lexicon, text) for text in unknown)
    print(f"known: {dict(outcomes)}; unknown: {refused} of {len(unknown)} refused")
    assert outcomes["right"] >= 0.9 * outcomes.total()
    assert outcomes["wrong"] <= 0.05 * outcomes.total()
    assert refused >= 0.9 * len(unknown)


# Model-written queries, for measuring only: do not tune on them or copy them to the wordings.
HELD_OUT = """
speech: clean up dialogue; the two actors talking; spoken commentary; whispered conversation;
    voiceover narration; a child's voice; diologue; on-set dialogue
man speaking: a young man's voice; the male host; uncle talking; men speaking quietly
woman speaking: an old lady talking; the female doctor's voice; sister speaking; waitress talking
singing: a boys' choir; sung melody; folk singer; female vocalist
music: the opening theme; suspenseful score; salsa music; marching band; ambient soundtrack;
    orchestra swelling
piano: gentle piano chords; out of tune piano; classical piano piece
drums: pounding drums; a drummer practising; electronic drum beat
guitar: someone strumming a guitar; fuzzy electric guitar; nylon string guitar
bell|bells: little brass bell ringing; the doorbell rings; cowbells clanking
chimes: delicate chimes; windchimes on the porch
church bells: cathedral bell tolling; pealing bells; old church bell striking
alarm clock: ringing bedside alarm; an alarm clock buzzing
alarms: rotary phone ringing; fire alarm bell; car alarm going off; evacuation alarm
siren: sirens in the distance; an approaching ambulance; police siren whooping; air-raid warning
car horn: cars honking; a van's horn; horn toots
bird call|birdsong|birds: screeching hawk; a hooting owl at night; seagulls overhead; cooing doves;
    robins singing; songbirds at dawn; squawking parrots; birds calling
cat meowing: a cat mewing; purring kitten; siamese cat; yowling tomcat
cow mooing: lowing cows; a herd of cattle; cow bellowing
crickets: chirping crickets; summer cicadas; a single cricket
crow cawing: crows in a graveyard; a raven's caw; noisy crows
dog barking: a dog yelps; barking alsatian; snarling dogs; small dog yipping; police dog barking
frog croaking: a chorus of frogs; frogs ribbiting; croaks
hen clucking: clucking chickens; a cackling hen; hens pecking
insect buzzing: buzzing flies; whining mosquito; a wasp nest; bumble bee
insects: insects in the grass; buzzing jungle bugs
pig: pigs oinking; snorting hog; a squealing sow
rooster crowing: crowing cockerel; cock-a-doodle-do
sheep bleating: sheep on a hillside; goats bleating loudly; little lambs
wild animal|animals: growling bear; a lion's roar; trumpeting elephants; farmyard animals; bellowing
    stag
wolf howling: a pack of howling wolves; eerie wolf howl; coyote calls
horse: a horse whinnies; hooves on cobblestones; ponies trotting
ducks and geese: ducks on a lake; a goose honks; quacks
can opening: opens a beer; cracking a soda can; can of cola opening
clock ticking: a ticking wall clock; loud tick-tock; old pendulum clock
keyboard typing: typing at a desk; clattering keyboard; rapid keystrokes; old typewriter
mouse click: mouse clicking away; double-clicking
pouring water: pours a glass of wine; tea being poured; pouring from a jug
toilet flush: a flushing toilet; the loo flushes; airplane toilet
tooth brushing: brushes her teeth; toothbrush sounds
vacuum cleaner: someone vacuuming; noisy hoover; vacum
washing machine: washing machine spinning; clothes tumbling in a dryer; noisy washer
door creak: a door creaks open slowly; creaky gate; squealing hinge
door knock: knocking at the window; a sharp rap on the door; fist pounding on a door
door opening or closing|doors: slamming doors; she shuts the door; car doors slamming; barn door;
    turning the doorknob
footsteps: footfalls on concrete; he walks away; boots crunching in the snow; heels on marble;
    approaching steps; someone runs past; fotsteps; walking down a corridor
glass breaking: a bottle shatters; smashing windows; breaking glassware
metal impact: a metal pipe clangs; heavy metallic hit; striking an anvil
punch: a punch to the stomach; fistfight; hard slap
scraping: metal scraping on stone; scratching noises; chair dragging
stone impact: a boulder falls; stones knocking together; brick dropped on concrete
whoosh: quick swish; airy whooshes; swooshing transition
wood impact: wooden thump; a plank falls; hitting a log
impacts: heavy thump; someone hammering; axe chopping logs; falling rubble
applause: wild applause; the crowd applauds; clapping hands
baby crying: a baby cries; screaming infant; bawling toddler
breathing: ragged breaths; a long exhale; she gasps; breath noise
cough: a coughing man; nasty cough; throat clear
crowd: crowd noise; chattering audience; cheers from the stands; restaurant walla
drinking: sipping wine; big gulps; swallowing water
laughter: a woman laughs; giggly children; canned laughter; roaring with laughter
scream: piercing scream; a man yells; panicked screams
sneeze: sneezes twice; sudden sneezing
snoring: old man snores; gentle snoring
crackling fire: crackling logs; a roaring bonfire; fire in the hearth; burning embers
outdoor ambience: forest atmosphere; quiet meadow; exterior atmos
rain: rain against the window; torrential downpour; pattering raindrops; it is raining
running water: a babbling stream; running faucet; fast river; roaring waterfall
sea waves: waves breaking on the shore; rough sea; lapping waves; pounding surf
thunder: a clap of thunder; thunder rolling in the distance; lightning bolt
water drops: drip from a pipe; leaking tap; droplets falling
wind: whistling wind; gusts of wind; soft breeze; strong desert winds
water: a big splash; water sloshing; bubbles rising
weather: a violent storm; wintry weather
chainsaw: a buzzing chainsaw; chainsaw cutting trees
hand saw: sawing planks; a carpenter's saw
machine hum: fridge noise; droning air conditioner; laptop fan; humming generator
power drill: someone drilling; electric drill whirring
hiss: background static; hiss on the tape; constant hissing
mains hum: 50Hz buzz; buzzing fluorescent lights; electrical interference
machines: industrial machines; a blender running; whirring machinery
airplane: a plane flies over; jet fighter; light aircraft; airliner landing
engine: engine ticking over; a motorcycle revs; idling bus; tractor engine
helicopter: hovering chopper; news helicopter; thumping rotor blades
traffic: heavy city traffic; motorway noise; cars going past; street sounds
train: a train goes by; rattling subway; railway carriage
vehicles: squealing brakes; delivery van; a car skids
explosion: a bomb explodes; massive detonation; artillery shells
fireworks: fireworks going off; chinese firecrackers
gun handling: reloads the rifle; pistol cocking; pumping a shotgun
gunshot: a single gunshot; machine-gun burst; revolver shots; rapid gunfire
weapons: sounds of war; shooting an arrow
rustling: fabric rustling; crumpled paper; leaves in the wind; clothing noise
jingling: a set of keys; dropping coins; clanking chains
dishes: rattling cutlery; doing the dishes; clinking wine glasses
effects: the effects track; SFX only; background noises
"""

HELD_OUT_UNKNOWN = """
ion thruster; photon torpedo; cyborg; hologram; wormhole; sorcerer; troll; mermaid; ghostly
moan; laser beam; zip fastener; paper clip; sellotape; dot matrix printer; barcode scanner;
sizzling steak; munching crisps; burping; hiccups; sniffling; beating heart; blowing a kiss;
shutter release; squeaky shoes polish; table tennis; ferris wheel; ski lift; roulette wheel;
metal detector; hot air balloon; pogo stick; abacus; ironing; grating cheese; striking a
match; sperm whale; narwhal; squid; gecko; otter; hedgehog; piccolo trumpet; cello suite;
bass clarinet; baritone sax; wooden flute; fiddle tune; upright bass; reed organ; analog
synth; flugelhorn; lyre; ocarina; cymbal swell; harmonica riff; marketing strategy;
turquoise; violet; capitalism; last friday; nice to meet you; where am i; close the project;
fix it; dolor sit amet; apple pie; bus timetable; cat photo; electricity bill; life
insurance; driving licence; weather app; credit card; operating system; geometry; berlin;
jane doe; transparent; hexagon; forty two; the theory of relativity; fghjkl; zxcv bnm; qqq;
snarfle; mxyzptlk; 98765; !!!; дождь; 雨の音; βροχή; lluvia fuerte; thunder and harp; birds,
spaceship; music without oboe; wind turbine permit; door number; water polo rules; fire
exit; horse shoe shop
"""
