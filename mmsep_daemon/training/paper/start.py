"""The network that a run begins with, and which of its weights learn."""

from dataclasses import replace

import torch
from torch import Tensor, nn

from mmsep_daemon.engines.flow.layers import Conv
from mmsep_daemon.engines.flow.objective import fine_tuned
from mmsep_daemon.engines.flow.transformer import Config, Transformer
from mmsep_daemon.engines.mmaudio import vae
from mmsep_daemon.engines.mmaudio.mel import log_mel
from mmsep_daemon.engines.weights import Weights
from mmsep_daemon.training.paper.examples import Examples
from mmsep_daemon.training.paper.recipe import Recipe
from mmsep_daemon.training.paper.team import Team

INPUT = "audio_input_proj.0.weight"
MOST_CLIPS_MEASURED = 10_000


def load_encoder(weights: Weights, recipe: Recipe, device: torch.device) -> vae.Encoder:
    dtype = torch.bfloat16 if recipe.mixed_precision else torch.float32
    return vae.Encoder.load(weights, device, dtype)


def from_checkpoint(weights: Weights, recipe: Recipe, device: torch.device) -> Transformer:
    """With zeros for the mixture's channels, MMAudio computes what it did before."""
    if not Config.of(weights).separates:
        widened = torch.cat([weights[INPUT], torch.zeros_like(weights[INPUT])], 1)
        weights = weights.replacing({**weights.tensors, INPUT: widened})
    # Copies, since the tensors are mapped from a file that may go while the run lasts.
    network = weights.fill(
        Transformer.fitting(weights), device, torch.float32, convert=lambda _, t: t.clone()
    )
    if not recipe.widen:
        torch.manual_seed(recipe.seed)
        for layer in network.audio_input_proj.modules():
            if isinstance(layer, Conv):
                layer.reset_parameters()
    return _choose_learners(network, recipe)


@torch.no_grad()
def from_scratch(
    config: Config, empty_text: Tensor, recipe: Recipe, device: torch.device
) -> Transformer:
    """It still needs `measure_latents`."""
    torch.manual_seed(recipe.seed)
    network = Transformer(replace(config, separates=True))
    for name, layer in network.named_modules():
        if not isinstance(layer, nn.Linear | Conv):
            continue
        if "adaLN_modulation" in name or layer is network.final_layer.conv:
            layer.weight.zero_()
        elif isinstance(layer, Conv):
            continue
        elif name.startswith("t_embed."):
            layer.weight.normal_(std=0.02)
        else:
            for weight in layer.weight.chunk(2 if name.endswith(".w13") else 1):
                nn.init.xavier_uniform_(weight)
        if layer.bias is not None:
            layer.bias.zero_()
    network.empty_string_feat.copy_(empty_text)
    return _choose_learners(network.to(device), recipe)


@torch.no_grad()
def measure_latents(
    network: Transformer, encoder: vae.Encoder, examples: Examples, team: Team
) -> None:
    """Sets each channel's mean and deviation to those of the clips' posterior means."""
    clips = examples.targets[:: -(-len(examples.targets) // MOST_CLIPS_MEASURED)]
    moments = torch.zeros(2, encoder.latent, dtype=torch.double)
    for clip in team.share(clips):
        latents = encoder(log_mel(examples.alone(clip).to(team.device)[None, None]))[0][0]
        latents = latents.cpu().double()
        moments += torch.stack([latents.mean(0), latents.square().mean(0)])
    mean, square = team.total(moments) / len(clips)
    network.latent_mean.copy_(mean.float())
    network.latent_std.copy_((square - mean.square()).clamp(min=1e-12).sqrt().float())


def _choose_learners(network: Transformer, recipe: Recipe) -> Transformer:
    network.requires_grad_(recipe.setup != "partial")
    for weight in fine_tuned(network):
        weight.requires_grad_()
    # These streams' queries are not used, and DDP would wait for their gradients.
    for stream in ("clip_block", "text_block"):
        network.joint_blocks[-1].get_submodule(f"{stream}.attn.q_norm").requires_grad_(False)
    return network
