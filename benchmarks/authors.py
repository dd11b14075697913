"""Times the authors' code on seeded weights, as their demos call it. `paper.py` runs this.

    python benchmarks/authors.py mmaudiosep|audiosep CHECKOUT FOLDER AUDIO [VIDEO]

Once the models are loaded and warm it prints a line. It then reads the names of jobs, and prints
the seconds of each. It needs the checkout's own requirements, and nothing of mmsep.
"""

import sys
import time
from contextlib import redirect_stdout
from pathlib import Path
from unittest import mock

import librosa
import torch

DEVICE = "cuda" if torch.cuda.is_available() else "cpu"
BIGVGAN = {
    "num_mels": 128,
    "upsample_initial_channel": 1536,
    "upsample_rates": [8, 4, 2, 2, 2, 2],
    "upsample_kernel_sizes": [16, 8, 4, 4, 4, 4],
    "resblock": "1",
    "resblock_kernel_sizes": [3, 7, 11],
    "resblock_dilation_sizes": [[1, 3, 5]] * 3,
    "activation": "snakebeta",
    "snake_logscale": True,
    "use_bias_at_final": False,
    "use_tanh_at_final": False,
}


def mmaudiosep(folder, audio, video):
    import open_clip
    from mmaudio.ext.bigvgan_v2.bigvgan import AttrDict, BigVGAN
    from mmaudio.model.flow_matching import FlowMatching
    from mmaudio.model.utils import features_utils
    from mmaudiosep.eval_utils import load_video, separate
    from mmaudiosep.model.networks import get_my_mmaudiosep

    def state(name):
        return torch.load(folder / f"{name}.pth", weights_only=True, mmap=True)

    torch.backends.cuda.matmul.allow_tf32 = True
    net = get_my_mmaudiosep("large_44k").to(DEVICE, torch.bfloat16).eval()
    net.load_weights(state("mmaudiosep_large_44k"))
    clip = open_clip.create_model("ViT-H-14-378-quickgelu").to(torch.bfloat16)
    clip.load_state_dict(state("clip_dfn5b_vit_h_14_378"))
    vocoder = BigVGAN(AttrDict(BIGVGAN))
    vocoder.load_state_dict(state("bigvgan_v2_44khz_128band_512x")["generator"])
    with (  # in place of the downloads
        mock.patch.object(features_utils, "create_model_from_pretrained", return_value=clip),
        mock.patch.object(BigVGAN, "from_pretrained", return_value=vocoder),
    ):
        encoders = features_utils.FeaturesUtils(
            tod_vae_ckpt=folder / "v1-44.pth",
            synchformer_ckpt=folder / "synchformer_state_dict.pth",
            mode="44k",
        )
    encoders = encoders.to(DEVICE, torch.bfloat16).eval()

    def job(prompt, picture, steps=25):
        shown = load_video(Path(picture), 8.0, load_all_frames=False) if picture else None
        frames = (shown.clip_frames[None], shown.sync_frames[None]) if shown else (None, None)
        mixture = torch.from_numpy(librosa.load(audio, sr=44100, duration=8.1)[0][None, :353280])
        separate(
            *frames,
            [prompt],
            negative_text=[""],
            audio_mixture=mixture.bfloat16(),
            feature_utils=encoders,
            net=net,
            fm=FlowMatching(min_sigma=0, inference_mode="euler", num_steps=steps),
            rng=torch.Generator(DEVICE),
            cfg_strength=4.5,
        ).float().cpu()

    job("warm", video if DEVICE == "cuda" else None, steps=1)
    return {"text": lambda: job("footsteps", None), "picture": lambda: job("a door", video)}


def audiosep(_, audio):
    """Without its text encoder, whose time is in ours."""
    from models.resunet import ResUNet30

    net = ResUNet30(1, 1, 512).to(DEVICE).eval()
    condition = torch.nn.functional.normalize(torch.ones(1, 512, device=DEVICE))

    def job(seconds):
        mixture = torch.from_numpy(librosa.load(audio, sr=32000, duration=seconds)[0])
        net.chunk_inference({"mixture": mixture[None, None].to(DEVICE), "condition": condition})

    job(6)
    return {"audiosep": lambda: job(None)}


if __name__ == "__main__":
    model, checkout, folder, *media = sys.argv[1:]
    sys.path.insert(0, checkout)
    answers = sys.stdout
    with torch.inference_mode(), redirect_stdout(sys.stderr):
        jobs = {"mmaudiosep": mmaudiosep, "audiosep": audiosep}[model](Path(folder), *media)
        print("ready", file=answers, flush=True)
        for name in sys.stdin:
            began = time.perf_counter()
            jobs[name.strip()]()
            print(time.perf_counter() - began, file=answers, flush=True)
