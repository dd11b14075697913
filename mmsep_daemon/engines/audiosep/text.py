"""From a query's words to the condition that steers the U-Net: CLAP's RoBERTa branch."""

from pathlib import Path

import torch
from tokenizers import Tokenizer, models, pre_tokenizers
from torch import Tensor, nn
from torch.nn import functional as F

from mmsep_daemon.engines.weights import refusal
from mmsep_protocol.errors import Code, MmsepError

START, END = 0, 2
MOST_TOKENS = 512
FIRST_POSITION = 2
HEAD_WIDTH = 64


class Vocabulary:
    """RoBERTa's byte-level BPE. What looks like a special token, such as `</s>`, stays text."""

    def __init__(self, vocab: Path, merges: Path) -> None:
        try:
            self._tokenizer = Tokenizer(models.BPE.from_file(str(vocab), str(merges)))
        except Exception as error:  # The library has no narrower class.
            raise refusal(vocab, f"it or {merges} is unreadable ({error})") from None
        self._tokenizer.pre_tokenizer = pre_tokenizers.ByteLevel(add_prefix_space=False)
        known = self._tokenizer.get_vocab()
        if not known.keys() >= set(pre_tokenizers.ByteLevel.alphabet()):
            raise refusal(vocab, "it lacks a token for some bytes, which would be dropped")
        self.size: int = max(known.values()) + 1

    def ids(self, text: str) -> list[int]:
        ids = [START, *self._tokenizer.encode(text).ids, END]
        if len(ids) > MOST_TOKENS:
            raise MmsepError(
                Code.OVER_LIMIT,
                f'The query "{text[:30]}…" is {len(ids)} tokens long, and AudioSep reads '
                f"{MOST_TOKENS} at most. Shorten it.",
            )
        return ids


class Table(nn.Module):
    """An `nn.Embedding` without the random initialisation, which is slow even with no values."""

    def __init__(self, rows: int, width: int) -> None:
        super().__init__()
        self.weight = nn.Parameter(torch.empty(rows, width))


class Embeddings(nn.Module):
    def __init__(self, tokens: int, width: int) -> None:
        super().__init__()
        self.word_embeddings = Table(tokens, width)
        self.token_type_embeddings = Table(1, width)
        self.position_embeddings = Table(FIRST_POSITION + MOST_TOKENS, width)
        self.LayerNorm = nn.LayerNorm(width)

    def forward(self, ids: Tensor) -> Tensor:
        x = self.word_embeddings.weight[ids] + self.token_type_embeddings.weight
        positions = self.position_embeddings.weight.narrow(0, FIRST_POSITION, len(ids))
        out: Tensor = self.LayerNorm(x + positions)
        return out


class Output(nn.Module):
    def __init__(self, inputs: int, width: int) -> None:
        super().__init__()
        self.dense = nn.Linear(inputs, width)
        self.LayerNorm = nn.LayerNorm(width)

    def forward(self, x: Tensor, skip: Tensor) -> Tensor:
        out: Tensor = self.LayerNorm(self.dense(x) + skip)
        return out


class Layer(nn.Module):
    def __init__(self, width: int, hidden: int) -> None:
        super().__init__()
        heads = nn.ModuleDict({name: nn.Linear(width, width) for name in ("query", "key", "value")})
        self.attention = nn.ModuleDict({"self": heads, "output": Output(width, width)})
        self.intermediate = nn.ModuleDict({"dense": nn.Linear(width, hidden)})
        self.output = Output(hidden, width)

    def forward(self, x: Tensor) -> Tensor:
        q, k, v = (
            linear(x).unflatten(1, (-1, HEAD_WIDTH)).transpose(0, 1)
            for linear in self.attention["self"].children()
        )
        heard = F.scaled_dot_product_attention(q, k, v).transpose(0, 1).flatten(1)
        x = self.attention["output"](heard, x)
        out: Tensor = self.output(F.gelu(self.intermediate["dense"](x)), x)
        return out


class Roberta(nn.Module):
    def __init__(self, tokens: int, width: int, hidden: int, layers: int) -> None:
        super().__init__()
        self.embeddings = Embeddings(tokens, width)
        stack = nn.Sequential(*(Layer(width, hidden) for _ in range(layers)))
        self.encoder = nn.ModuleDict({"layer": stack})
        self.pooler = nn.ModuleDict({"dense": nn.Linear(width, width)})

    def forward(self, ids: Tensor) -> Tensor:
        first = self.encoder["layer"](self.embeddings(ids))[0]
        return torch.tanh(self.pooler["dense"](first))


class TextEncoder(nn.Module):
    def __init__(self, tokens: int, width: int, hidden: int, layers: int, condition: int) -> None:
        super().__init__()
        self.tokens = tokens
        self.text_branch = Roberta(tokens, width, hidden, layers)
        self.text_projection = nn.Sequential(
            nn.Linear(width, condition), nn.ReLU(), nn.Linear(condition, condition)
        )

    def forward(self, ids: Tensor) -> Tensor:
        """One query's `(tokens,)`, which therefore needs no padding, to a unit vector."""
        return F.normalize(self.text_projection(self.text_branch(ids)), dim=0)
