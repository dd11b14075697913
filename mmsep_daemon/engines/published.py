"""The models that can be pulled, and where on the Hugging Face Hub their files are."""

from dataclasses import dataclass

from mmsep_daemon.engines.families import FAMILIES

UNPUBLISHED = (
    'The authors of MMAudioSep have not published its weights. Make a model with "mmsep train", '
    'or install a checkpoint with "mmsep models add PATH".'
)


@dataclass(frozen=True)
class Repository:
    name: str
    revision: str
    licence: str
    kind: str = "model"


@dataclass(frozen=True)
class Source:
    part: str
    repository: Repository
    path: str
    size: int  # roughly
    sha256: str | None = None  # as other projects list it, which is no proof
    md5: str | None = None  # as the authors give it

    @property
    def name(self) -> str:
        return self.path.rpartition("/")[2]


@dataclass(frozen=True)
class Published:
    family: str
    about: str
    source: Source

    @property
    def sources(self) -> list[Source]:
        return [self.source, *(COMPANIONS[part] for part in FAMILIES[self.family].parts[1:])]


_MMAUDIO = Repository(
    "hkchengrex/MMAudio", "eb13a1a98fdbec91753775c57b074ccdfc60587c", "CC-BY-NC-4.0"
)
_BIGVGAN = Repository(
    "nvidia/bigvgan_v2_44khz_128band_512x", "95a9d1dcb12906c03edd938d77b9333d6ded7dfb", "MIT"
)
_CLIP = Repository(
    "apple/DFN5B-CLIP-ViT-H-14-378",
    "01b771ed0d1395ca5ffdd279897d665ebe00dfd2",
    "Apple Machine Learning Research Model licence, for research only",
)
_ROBERTA = Repository("FacebookAI/roberta-base", "e2da8e2f811d1448a5b465c236feacd80ffbac7b", "MIT")
_AUDIOSEP = Repository(
    "Audio-AGI/AudioSep", "5638854dccfaea5c5fa4f634c00fe74fbb119244", "MIT", "space"
)
_HIVE = Repository(
    "AlayaLab/AudioSep-hive", "113d2e4399a4f19b6a0d567bbde38f2fe1b11794", "Apache-2.0"
)


def _mmaudio(form: str, file: str, size: int, md5: str, sha256: str | None = None) -> Published:
    source = Source("transformer", _MMAUDIO, f"weights/mmaudio_{file}.pth", size, sha256, md5)
    return Published("mmaudio", f"MMAudio {form}, a generator for picture and text", source)


# The best for each task comes first.
MODELS = {
    "audiosep": Published(
        "audiosep",
        "AudioSep, a separator for any text",
        Source(
            "audiosep", _AUDIOSEP, "checkpoint/audiosep_base_4M_steps.ckpt", 1_264_844_076,
            "f8cda01bfd0ebd141eef45d41db7a3ada23a56568465840d3cff04b8010ce82c",
        ),
    ),
    "audiosep-hive": Published(
        "audiosep",
        "AudioSep retrained on Hive, which includes BBC and non-commercial recordings",
        Source(
            "audiosep", _HIVE, "audiosep_hive.ckpt", 1_264_846_755,
            "a13fff5fa4ece1a8bc13e42e1c7b8d90e21603075302ca89e4339c9471973300",
        ),
    ),
    "mmaudio-large-v2": _mmaudio(
        "large v2", "large_44k_v2", 4_122_474_715, "01ad4464f049b2d7efdaa4c1a59b8dfe",
        "a6bf693424fbd4ce0244fff8c412347714d5ac586e28dbeffadfa0f2b647af74",
    ),
    "mmaudio-large": _mmaudio(
        "large", "large_44k", 4_200_000_000, "fed96c325a6785b85ce75ae1aafd2673"
    ),
    "mmaudio-medium": _mmaudio(
        "medium", "medium_44k", 2_600_000_000, "5a56b6665e45a1e65ada534defa903d0"
    ),
    "mmaudio-small": _mmaudio(
        "small", "small_44k", 630_000_000, "babd74c884783d13701ea2820a5f5b6d"
    ),
}  # fmt: skip

COMPANIONS = {
    source.part: source
    for source in (
        Source(
            "vae", _MMAUDIO, "ext_weights/v1-44.pth", 1_221_942_998,
            "ab6cc15dc31947675f75c950c41f4dcfd0d6d1817555ac871f809ec388e4651a",
            "fab020275fa44c6589820ce025191600",
        ),
        Source(
            "synchformer", _MMAUDIO, "ext_weights/synchformer_state_dict.pth", 950_058_171,
            "8aff082f2df5c3bc52759db0c865c7ee772ae6400b860d1b7e90413f2defb67c",
            "5b2f5594b0730f70e41e549b7c94390c",
        ),
        Source(
            "vocoder", _BIGVGAN, "bigvgan_generator.pt", 489_041_291,
            "d9fe7ec6bd0b44ed9d66973d5012d8181c1570b01e5c72df51973e241dccd357",
        ),
        Source(
            "clip", _CLIP, "open_clip_pytorch_model.bin", 3_947_081_637,
            "c07a17b547d461c60a3cce5062b26bf8545b13de602c4c59d8490361eb716033",
        ),
        Source(
            "vocab", _ROBERTA, "vocab.json", 898_823,
            "9e7f63c2d15d666b52e21d250d2e513b87c9b713cfa6987a82ed89e5e6e50655",
        ),
        Source(
            "merges", _ROBERTA, "merges.txt", 456_318,
            "1ce1664773c50f3e0cc8842619a93edc4624525b728b188a9e0be33b7726adc5",
        ),
    )
}  # fmt: skip

SOURCES = [*(model.source for model in MODELS.values()), *COMPANIONS.values()]
