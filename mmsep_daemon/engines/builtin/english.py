"""What the lexicon knows of English: its words, their endings, and the words that join them."""

import re
import unicodedata
from collections.abc import Sequence
from functools import lru_cache

LISTING = frozenset({",", "and", "or", "plus", "with", "then", "also", "while", "keep"})
NEGATING = frozenset({
    "except", "excluding", "exclude", "without", "not", "no", "non", "minus", "remove", "mute",
    "delete", "eliminate", "suppress", "reduce", "ignore", "but",
})  # fmt: skip
AFFIRMING = frozenset({"keep", "only", "just"})
PLACING = frozenset({
    "on", "onto", "in", "into", "inside", "at", "over", "under", "underneath", "beneath", "behind",
    "from", "through", "across", "against", "among", "during", "near", "outside",
})  # fmt: skip
_STARTING_AN_OBJECT = frozenset({"a", "an", "the", "some", "his", "her", "my", "its", "their"})
_FOLLOWING_A_NOUN = PLACING | _STARTING_AN_OBJECT | frozenset({
    "is", "are", "was", "were", "has", "have", "that", "which", "who", "to", "for", "of", "after",
    "before", "until", "as", "all", "again", "twice", "once", "somewhere", "everywhere", "above",
    "below", "beside", "between", "toward", "towards", "gone", "blown", "thrown", "struck", "swung",
    "hidden", "broken", "driven", "caught", "left", "shut", "put", "held", "lost", "won", "can",
})  # fmt: skip
_IDIOMS = (
    (re.compile(r"\b(?:nothing|none) (?:but|except)\b"), "only"),
    (re.compile(r"\b(?:(?:apart|aside) from|(?:other|rather) than|instead of|w/o)\b"), "except"),
    (re.compile(r"\b(?:get rid of|(?:take|cut|filter|leave) out|do(?: not|n't) \w+)\b"), "remove"),
    (re.compile(r"\bas well as\b|&"), " and "),
    (re.compile(r"(?:^|(?<=\s))-(?=\w)"), " minus "),
    (re.compile(r"[;+/\n]"), ","),
)
_TOKEN = re.compile(r"\d+|[^\W\d_]+|,|[\u2600-\u27bf\U0001f000-\U0001faff]")
_INFLECTED = re.compile(r"(.*[aeiouy].*)(?:ing|(?<!e)ed)")
_SHORT_SYLLABLE = re.compile(r"[^aeiou]*[aeiou][^aeiouwxy]")


def tokenise(text: str) -> list[str]:
    """The words, numbers, commas and emoji of `text`, in lower case and without accents."""
    text = unicodedata.normalize("NFKD", text).casefold().replace("_", " ")
    text = re.sub(r"(?<=[a-z])[\u0300-\u036f]+", "", text)
    return _TOKEN.findall(text)


@lru_cache(maxsize=4096)
def stem(word: str) -> str:
    """One spelling for a word's plural, -ing and -ed forms, after Porter's first step."""
    if len(word) > 4 and word.endswith(("ies", "ied")):
        return word[:-3] + "y"
    if len(word) > 3 and word.endswith("s") and not word.endswith(("ss", "us", "is")):
        word = word[:-1]
    if inflected := _INFLECTED.fullmatch(word):
        word = inflected[1]
        if len(word) > 3 and word[-1] == word[-2] and word[-1] not in "eflosz":
            return word[:-1]
        return word + "e" if _SHORT_SYLLABLE.fullmatch(word) else word
    if len(word) > 3 and word.endswith("e") and not _SHORT_SYLLABLE.fullmatch(word[:-1]):
        return word[:-1]
    return word


def plain(text: str) -> str:
    """`text` with one word for each way of listing or ruling out."""
    text = text.casefold().replace("\u2019", "'")
    for idiom, word in _IDIOMS:
        text = idiom.sub(word, text)
    return text


def is_modifier(word: str, following: Sequence[str]) -> bool:
    """Whether the word only describes a noun after it, as "fire" does in "fire extinguisher"."""
    if not following or following[0] in _FOLLOWING_A_NOUN or word.endswith("ing"):
        return False
    is_verb = following[0].endswith(("ing", "ed")) or (following[0][-1] == "s" and following[1:])
    return not (is_verb or following[0].endswith("ly"))
