"""What the transformer is trained for."""

from torch import Tensor, nn

from mmsep_daemon.engines.flow.transformer import Features, Transformer


def flow_loss(
    network: Transformer,
    target: Tensor,
    mixture: Tensor,
    features: Features,
    t: Tensor,
    noise: Tensor,
) -> Tensor:
    """Each example's squared error of the velocity. Both latents are in the VAE's scale."""
    target = network.normalise(target)
    conditions = network.conditions(features, target.shape[1])
    x = noise.lerp(target, t[:, None, None])
    velocity: Tensor = network(x, t, conditions, network.normalise(mixture))
    return (velocity - (target - noise)).square().mean((1, 2))


def fine_tuned(network: Transformer) -> list[nn.Parameter]:
    """The weights that the paper trains when it starts from MMAudio."""
    return [*network.audio_input_proj.parameters(), *network.joint_blocks.parameters()]
