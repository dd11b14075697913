"""Checkpoints that are not as they should be, and memory that runs out."""

import os

import pytest
import torch
from safetensors.torch import save_file
from torch import nn

import mmaudio_files
from helpers import refused
from mmsep_daemon.engines import pool as pool_module
from mmsep_daemon.engines.flow.transformer import Transformer
from mmsep_daemon.engines.layouts import recognise
from mmsep_daemon.engines.mmaudio.vocoder import Vocoder
from mmsep_daemon.engines.pool import WORKING_BYTES, Pool
from mmsep_daemon.engines.weights import Weights

CPU = torch.device("cpu")
KEYS = {
    "transformer": "fused_blocks.0.ffn.w3.weight",
    "vae": "decoder.mid.attn_1.qkv.weight",
    "vocoder": "resblocks.4.convs1.1.weight_v",
    "synchformer": "vfeat_extractor.blocks.0.norm3.bias",
    "clip": "visual.ln_post.bias",
}


@pytest.fixture(scope="module")
def files(tmp_path_factory):
    return mmaudio_files.write(tmp_path_factory.mktemp("tiny"))


def tensors(path):
    return dict(Weights.read(path).tensors)


def saved(folder, state):
    torch.save(state, path := folder / "changed.pth")
    return path


@pytest.mark.parametrize(("part", "key"), KEYS.items())
def test_a_mismatched_file_is_refused_with_the_key_at_fault(files, tmp_path, part, key):
    assert recognise(files[part]).part == part
    state = tensors(files[part])
    layer = key.rsplit(".", 1)[0]
    for changed in (
        {k: v for k, v in state.items() if k != key},
        state | {key: state[key][1:]},
        state | {key + "_more": state[key]},
    ):
        with refused("bad_model", layer):
            recognise(saved(tmp_path, changed))


def test_what_is_no_checkpoint_is_refused(files, tmp_path):
    save_file({k: t.clone() for k, t in tensors(files["vae"]).items()}, tmp_path / "whole")
    for whole in (files["vae"], tmp_path / "whole"):
        (tmp_path / "cut").write_bytes(whole.read_bytes()[:-999])
        with refused("bad_model", "cut short"):
            recognise(tmp_path / "cut")
    with refused("bad_model", '"other.weight"'):
        recognise(saved(tmp_path, {"other.weight": torch.ones(2)}))


def test_a_checkpoint_cannot_run_code(tmp_path):
    class MakesAFolder:
        def __reduce__(self):
            return os.mkdir, (str(tmp_path / "ran"),)

    with refused("bad_model", "holds code"):
        recognise(saved(tmp_path, {"a": MakesAFolder()}))
    assert not (tmp_path / "ran").exists()


def test_a_half_precision_copy_with_the_references_extra_keys_loads(files, tmp_path):
    state = {key: tensor.half() for key, tensor in tensors(files["transformer"]).items()}
    extra = {key: torch.ones(3) for key in ("t_embed.freqs", "latent_rot", "clip_rot")}
    save_file(state | extra, path := tmp_path / "half.safetensors")
    before = torch.get_rng_state()
    weights = Weights.read(path)
    loaded = weights.fill(Transformer.fitting(weights), CPU, torch.float32).state_dict()
    assert torch.equal(before, torch.get_rng_state())  # nothing was initialised
    assert all(torch.equal(loaded[key], tensor.float()) for key, tensor in state.items())


def test_the_vocoders_three_forms_of_weight_agree(files, tmp_path):
    plain = Vocoder.load(Weights.read(files["vocoder"]), CPU, torch.float32).state_dict()
    names = {"weight_g": "original0", "weight_v": "original1"}
    parametrised = {
        key[:-8] + "parametrizations.weight." + names[key[-8:]] if key[-8:] in names else key: value
        for key, value in tensors(files["vocoder"]).items()
    }
    for state in ({k: t.clone() for k, t in plain.items()}, parametrised):
        weights = Weights.read(saved(tmp_path, {"generator": state}))
        torch.testing.assert_close(Vocoder.load(weights, CPU, torch.float32).state_dict(), plain)


def test_the_least_recently_used_network_makes_room(monkeypatch):
    pool, loads = Pool(CPU), []
    monkeypatch.setattr(pool_module, "free_bytes", lambda _: WORKING_BYTES + 2 - len(pool.models))
    for name in "abacab":
        pool.get(name, name, 1, lambda name=name: loads.append(name) or nn.Identity())
    assert (loads, pool.models) == (list("abcb"), ("a", "b"))


def too_much():
    return torch.empty(1 << 60, dtype=torch.uint8)


def test_running_out_of_memory_halves_the_batch_then_unloads_then_fails_clearly():
    pool, sizes = Pool(CPU), []
    for name in "abc":
        pool.get(name, name, 0, nn.Identity)

    def work(fits):
        def run(rows):
            sizes.append(rows.stop - rows.start)
            return torch.arange(7)[rows] if fits(sizes[-1]) else too_much()

        return run

    assert pool.batched(work(lambda size: size <= 3), 7, 8).tolist() == list(range(7))
    assert (sizes, len(pool.models)) == ([7, 3, 3, 1], 3)
    assert len(pool.batched(work(lambda _: len(pool.models) < 3), 7, 2)) == 7
    assert pool.models == ("b", "c")
    with refused("out_of_memory", "smaller model"):
        pool.batched(work(lambda _: False), 7, 2)
    with refused("out_of_memory"):
        pool.get("d", "d", 0, too_much)
    with pytest.raises(RuntimeError, match="size of tensor"):
        pool.batched(lambda _: torch.ones(2) + torch.ones(3), 1, 1)
