"""Turns an editor's own words into the sounds that the built-in separator knows.

A query is cut into the parts that it lists. Each part is compared, word by word, with the wordings
in `wordings.toml`; static word vectors say how alike two different words are. A part that is close
to none may still hold one, as a sentence does. It is refused when it does not, or when the wording
is one of a sound that the separator does not know.
"""

from __future__ import annotations

import tomllib
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from itertools import takewhile
from pathlib import Path
from string import ascii_lowercase
from typing import Any

import numpy as np
from numpy.typing import NDArray
from safetensors import safe_open

from mmsep_daemon.engines.builtin.english import (
    AFFIRMING,
    LISTING,
    NEGATING,
    PLACING,
    is_modifier,
    plain,
    stem,
    tokenise,
)
from mmsep_daemon.engines.builtin.sounds import known_sounds
from mmsep_protocol.errors import Code, MmsepError

FORMAT = "1"
FOLDER = Path(__file__).parent
MAX_QUERY_CHARACTERS = 500

# Scores run from 0 to 1.
_ACCEPT = 0.6  # the least score that is understood
_CERTAIN = 0.85  # the least score that overrides the query's grammar
_MARGIN = 0.03  # the least lead over the closest wording to refuse

_LONGEST_WORDING = 4  # in words

# How alike two words are, from 0 to 1.
_COSINES = (0.1, 0.85)  # of unrelated words, and of synonyms
_SYNONYM = 0.9
_SECOND_CHOICE = 0.7  # scales the synonyms of a word that the wordings use themselves
_BORROWED = 0.9  # scales a word found only in another wording of the same sound

# How much a query's word counts, where the head of its phrase counts 1.
_FOREIGN_WEIGHT = 1.5  # a word that by itself names a sound to refuse
_MODIFIER_WEIGHT = 0.6
_DESCRIPTION_WEIGHT = 0.5  # a modifier that no wording uses
_WEAK_WEIGHT = 0.15
_WEAK_IN_WORDING = 0.3  # enough that "pink" falls short of "pink noise"


@dataclass(frozen=True)
class Meaning:
    """The sounds that a query asks for (at least one), and those that it rules out."""

    wanted: tuple[str, ...]
    unwanted: tuple[str, ...]


@dataclass(frozen=True)
class _Sense:
    """What a set of wordings means. One to refuse has no sounds, but may have one to offer."""

    sounds: tuple[str, ...]
    spellings: frozenset[str]
    offer: str | None = None


@dataclass(frozen=True)
class _Match:
    sounds: tuple[str, ...] = ()
    score: float = 0.0


@dataclass(frozen=True)
class _Part:
    """One item of a query's list, and the connecting words before it."""

    links: list[str]
    words: list[str]


def _sense(
    sounds: Sequence[str], texts: list[str], offer: str | None = None
) -> tuple[_Sense, list[str]]:
    return _Sense(tuple(sounds), frozenset(tokenise(" ".join(texts))), offer), texts


class Lexicon:
    """Reads queries. It never changes once made, so threads may share one."""

    def __init__(
        self,
        names: Sequence[str],
        wordings: Mapping[str, Any],
        stems: Sequence[str],
        vectors: NDArray[np.int8],
    ) -> None:
        """`wordings` is `wordings.toml`; `vectors` has one row for each of `stems`."""
        self.names = tuple(names)
        self._rows = {word: row for row, word in enumerate(stems)}
        self._vectors = vectors
        self._filler = frozenset(wordings["filler"])
        self._empty = self._filler | PLACING.difference(wordings["weak"]) | {","}
        self._weak = frozenset(map(stem, wordings["weak"]))
        self._people = frozenset(map(stem, wordings["people"]))
        self._foreign = frozenset(
            stem(text)
            for offer, texts in wordings["unknown"].items()
            for text in texts
            if offer in self.names
        )
        self._everything = tuple(wordings["combinations"]["everything"])

        senses = [_sense([name], [name, *wordings["sounds"].get(name, ())]) for name in names]
        senses += [_sense(sounds, [text]) for text, sounds in wordings["combinations"].items()]
        senses += [_sense((), texts, offer) for offer, texts in wordings["unknown"].items()]
        self._senses = [sense for sense, _ in senses]
        tokens = [tokenise(text) for _, texts in senses for text in texts]
        phrases = [self._stems(words) for words in tokens]
        counts = [len(texts) for _, texts in senses]
        self._sense_starts = np.cumsum([0, *counts[:-1]])
        self._sense_of = np.repeat(np.arange(len(senses)), counts)
        self._refused = np.array([not sense.sounds for sense in self._senses])
        self._linked = np.array([not LISTING.isdisjoint(words) for words in tokens])
        self._spellings = frozenset(word for words in tokens for word in words).union(
            wordings["weak"], NEGATING
        )
        self._exact = {
            "".join(phrase): self._senses[sense]
            for phrase, sense in zip(phrases, self._sense_of.tolist(), strict=True)
        }

        # Words that start a sound's name, so that "rain wind" is not read as a kind of wind.
        self._subjects = {stem(name.split()[0]) for name in names} - self._people

        # Wordings are stored end to end: `_cells` holds the column of each of their words.
        words = [word for phrase in phrases for word in phrase]
        self._columns = {word: column for column, word in enumerate(dict.fromkeys(words))}
        self._column_vectors = self._embed(self._columns)
        self._cells = np.array([self._columns[word] for word in words])
        self._starts = np.cumsum([0, *map(len, phrases[:-1])])
        self._cell_weights = np.array([_WEAK_IN_WORDING if w in self._weak else 1.0 for w in words])
        self._wording_weights = np.add.reduceat(self._cell_weights, self._starts)

    @classmethod
    def load(cls) -> Lexicon:
        """The lexicon that ships in the package."""
        wordings = tomllib.loads((FOLDER / "wordings.toml").read_text("utf-8"))
        path = FOLDER / "weights" / "lexicon.safetensors"
        with safe_open(path, framework="numpy") as file:
            found = (file.metadata() or {}).get("format")
            if found != FORMAT:
                message = f"{path} has format {found}, not {FORMAT}. Reinstall mmsep."
                raise MmsepError(Code.INTERNAL, message)
            stems = file.get_tensor("stems").tobytes().decode().split("\n")
            vectors = file.get_tensor("vectors")
        return cls(list(known_sounds()), wordings, stems, vectors)

    def read(self, text: str) -> Meaning:
        """What `text` asks for. Raises `Code.UNKNOWN_QUERY` unless every part is understood.

        A query that only rules sounds out ("no music") asks for everything else.
        """
        if len(text) > MAX_QUERY_CHARACTERS:
            raise MmsepError(
                Code.UNKNOWN_QUERY,
                f"The query has {len(text)} characters, and the built-in model reads at most "
                f"{MAX_QUERY_CHARACTERS}. Name the sound in a few words.",
            )
        wanted: list[str] = []
        unwanted: list[str] = []
        negated = False
        for index, part in enumerate(self._parts(text)):
            negations = NEGATING.intersection(part.links)
            if negations == {"but"}:  # "all but music", yet "quiet but steady rain"
                negated = not negated and (index == 0 or bool(wanted))
            elif negations:
                negated = True
            elif not AFFIRMING.isdisjoint(part.links + part.words):
                negated = False
            sounds = self._understand(part.words) or self._spot(part.words)
            if not sounds and (negated or not self._is_description(part.words)):
                raise self._refusal(" ".join(part.words or part.links))
            (unwanted if negated else wanted).extend(sounds)
        if not wanted and not unwanted:
            raise self._refusal(" ".join(text.split()))
        kept = [name for name in wanted or self._everything if name not in unwanted]
        if not kept:
            raise MmsepError(
                Code.UNKNOWN_QUERY,
                f'"{text}" rules out every sound that it asks for. Name a sound to keep.',
            )
        return Meaning(tuple(dict.fromkeys(kept)), tuple(dict.fromkeys(unwanted)))

    def _parts(self, text: str) -> list[_Part]:
        """Cuts a query at its connecting words, except those inside one sound's wording."""
        pieces = [_Part([], [])]
        for word in (word for token in tokenise(plain(text)) for word in self._respell(token)):
            if word in LISTING or word in NEGATING:
                if not self._filler.issuperset(pieces[-1].words):
                    pieces.append(_Part([], []))
                pieces[-1].links.append(word)
            else:
                pieces[-1].words.append(word)
        parts = pieces[:1]
        for piece in pieces[1:]:
            if self._continues(parts[-1], piece):
                parts[-1].words.extend(piece.links + piece.words)
            else:
                parts.append(piece)
        return parts

    def _continues(self, part: _Part, piece: _Part) -> bool:
        """Whether the two name one sound, as "pots and pans" and "dog barking and growling" do."""
        if not LISTING.issuperset(piece.links):
            return False
        whole = part.words + piece.links + piece.words
        if piece.words and not LISTING.isdisjoint(self._content(whole)):
            scores = self._scores(whole)
            if scores[self._linked].max() >= max(_CERTAIN, scores.max()):
                return True
        if len(piece.words) != 1 or not piece.words[0].endswith("ing"):
            return False
        joined = self._match(part.words + piece.words)
        return joined.score >= _CERTAIN and joined.sounds == self._match(part.words).sounds

    def _understand(self, words: list[str]) -> tuple[str, ...]:
        """The sounds that one part names, or none. What follows "on" or "over" is the setting."""
        whole = self._match(words)
        head = list(takewhile(lambda word: word not in PLACING, words))
        if not self._content(head) or head == words:
            return whole.sounds
        if self._is_description(head):
            # "Noise from the fridge" is the fridge, but "noise in the dialogue" is not dialogue.
            tail_matters = bool(whole.sounds) and whole.sounds[0] not in self._everything
        else:
            tail_matters = whole.score >= _CERTAIN
        return whole.sounds if tail_matters else self._match(head).sounds

    def _spot(self, words: list[str]) -> tuple[str, ...]:
        """The sounds of the wording that leads a sentence, as in "rain drumming on a tin roof"."""
        head = len(list(takewhile(lambda word: word not in PLACING, words)))
        places = [index for index, word in enumerate(words) if word not in self._empty]
        found = []
        for first, start in enumerate(place for place in places if place < head):
            for end in places[first : first + _LONGEST_WORDING]:
                stems = self._stems(words[start : end + 1])
                strong = sum(word not in self._weak and word not in self._people for word in stems)
                sense = self._exact.get("".join(stems))
                if sense and strong and self._stands(sense, words, start, end):
                    found.append((strong, -start, sense.sounds))
        return max(found)[2] if found else ()

    def _stands(self, sense: _Sense, words: list[str], start: int, end: int) -> bool:
        """Whether the wording at those words keeps its sense among the others."""
        if not sense.sounds:  # A "spaceship engine" is no engine that it knows.
            return True
        if start == end and words[end].endswith(("ing", "ed")):  # "Exhausted" is no exhaust.
            return words[end] in sense.spellings
        if start and stem(words[start - 1]) in self._subjects:  # "rain wind", "toilet paper"
            return False
        rest = takewhile(lambda word: stem(word) not in self._weak, words[end + 1 :])
        return not is_modifier(words[end], list(rest))

    def _match(self, words: list[str]) -> _Match:
        """Tries the sounds' names, then the wordings as they are, then the closest wording."""
        phrase = f" {' '.join(self._content(words))} "
        for name in self.names:
            if f" {name} " in phrase and self._is_description(phrase.replace(name, "", 1).split()):
                return _Match((name,), 1.0)
        stems = self._stems(words)
        if sense := self._exact.get("".join(stems)):
            return _Match(sense.sounds, 1.0)
        if not stems:
            return _Match()
        scores = np.maximum.reduceat(self._scores(words), self._sense_starts)
        best = int(scores.argmax())
        score = float(scores[best])
        floor = _CERTAIN if self._is_description(words) else _ACCEPT
        if score < max(floor, scores[self._refused].max() + _MARGIN):
            return _Match((), score)
        return _Match(self._senses[best].sounds, score)

    def _scores(self, words: list[str]) -> NDArray[np.float64]:
        """How well each wording covers `words` and is covered by them, from 0 to 1."""
        words = self._content(words)
        stems = [stem(word) for word in words]
        cosines = self._embed(stems) @ self._column_vectors.T
        alike = np.interp(cosines, _COSINES, (0, _SYNONYM))
        for i, word in enumerate(stems):
            if word in self._columns:
                alike[i] *= 0 if word in self._subjects else _SECOND_CHOICE
                alike[i, self._columns[word]] = 1.0
        cells = alike[:, self._cells]
        in_wording = np.maximum.reduceat(cells, self._starts, axis=1)
        in_sense = np.maximum.reduceat(in_wording, self._sense_starts, axis=1) * ~self._refused
        covered = np.maximum(in_wording, _BORROWED * in_sense[:, self._sense_of])
        precision = np.average(covered, axis=0, weights=self._weights(words))
        recall = np.add.reduceat(cells.max(axis=0) * self._cell_weights, self._starts)
        scores: NDArray[np.float64] = precision * (recall / self._wording_weights) ** 2
        return scores

    def _weights(self, words: list[str]) -> list[float]:
        """How much each word counts: most for the noun that ends the phrase, and for its verb."""
        strong = [word for word in words if stem(word) not in self._weak]
        heads = strong[-1:]
        if len(strong) > 1 and strong[-1].endswith("ing") and stem(strong[-2]) not in self._people:
            heads = [word for word in strong[-2:] if stem(word) in self._columns] or heads

        def weight(word: str) -> float:
            if word not in strong:
                return _WEAK_WEIGHT
            if stem(word) in self._foreign:
                return _FOREIGN_WEIGHT
            is_verb = word.endswith("ing") and stem(word) in self._columns
            if word in heads or is_verb or stem(word) in self._subjects:
                return 1.0
            return _MODIFIER_WEIGHT if stem(word) in self._columns else _DESCRIPTION_WEIGHT

        return [weight(word) for word in words]

    def _embed(self, stems: Iterable[str]) -> NDArray[np.float32]:
        """Unit vectors, `(stems, width)`; zeros for a word that the table lacks."""
        rows = np.array([self._rows.get(word, -1) for word in stems])
        vectors: NDArray[np.float32] = self._vectors[rows].astype(np.float32)
        vectors /= np.linalg.norm(vectors, axis=1, keepdims=True)
        vectors[rows < 0] = 0
        return vectors

    def _content(self, words: list[str]) -> list[str]:
        return [word for word in words if word not in self._empty]

    def _stems(self, words: list[str]) -> list[str]:
        return [stem(word) for word in words if word not in self._empty]

    def _is_description(self, words: list[str]) -> bool:
        """Whether `words` name nothing by themselves, as in "loud, distant thunder"."""
        return self._weak.issuperset(self._stems(words))

    def _respell(self, word: str) -> list[str]:
        """A word as it stands if it is English, else the wording's word or words that it meant."""
        if stem(word) in self._rows or stem(word) in self._columns or not 4 <= len(word) <= 24:
            return [word]
        cuts = [(word[:i], word[i:]) for i in range(1, len(word) + 1)]
        slips = [a + b[1] + b[0] + b[2:] for a, b in cuts if len(b) > 1]
        slips += [a + letter + b for a, b in cuts for letter in ascii_lowercase]
        slips += [a + b[1:] for a, b in cuts if len(word) > 4 or b[:1] == a[-1]]
        if len(word) > 5:
            slips += [a + letter + b[1:] for a, b in cuts for letter in ascii_lowercase]
        if meant := next((slip for slip in slips if slip in self._spellings), None):
            return [meant]
        for a, b in cuts[2:-3]:
            if a in self._spellings and stem(b) in self._columns:
                return [a, b]
        return [word]

    def _refusal(self, text: str) -> MmsepError:
        nearest = list(self._everything)
        if words := self._content(tokenise(text)):
            scores = np.maximum.reduceat(self._scores(words), self._sense_starts)
            senses = [self._senses[i] for i in np.argsort(-scores, kind="stable") if scores[i] > 0]
            nearest[:0] = [
                name
                for rank, sense in enumerate(senses)
                for name in (*sense.sounds[:1], sense.offer if rank == 0 else None)
                if name in self.names
            ]
        return MmsepError(
            Code.UNKNOWN_QUERY,
            f'The built-in model does not know "{text}". The nearest sounds that it knows: '
            f'{", ".join(list(dict.fromkeys(nearest))[:3])}. "mmsep models list" shows them all.',
        )
