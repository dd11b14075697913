import pytest
import torch

from mmsep_daemon.engines.flow.layers import Conv, Stream
from mmsep_daemon.engines.flow.winograd import Winograd, use_winograd


@pytest.mark.parametrize("bias", [False, True])
@pytest.mark.parametrize("tokens", [1, 2, 3, 64, 345])
def test_it_gives_what_the_convolution_does(tokens, bias):
    torch.manual_seed(tokens)
    conv, x = Conv(5, 7, 3, bias=bias).requires_grad_(False), torch.randn(3, tokens, 5)
    expected = torch.conv1d(x.mT, conv.weight, conv.bias, padding=1).mT
    torch.testing.assert_close(Winograd(conv)(x), expected, rtol=0, atol=1e-5)


@pytest.mark.parametrize(("kernel", "replaced"), [(1, 0), (3, 3), (7, 0)])
def test_only_kernels_of_three_are_replaced(kernel, replaced):
    use_winograd(stream := Stream(64, 128, kernel))
    assert sum(isinstance(module, Winograd) for module in stream.modules()) == replaced
