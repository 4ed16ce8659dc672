import copy

import pytest
import torch

from multibox_train.narrow_convolutions import stride_before_convolving


@pytest.mark.parametrize("channels", [3, 7, 12, 16])
@pytest.mark.parametrize("stride", [2, (2, 3)])
def test_a_strided_pointwise_layer_has_the_answers_and_gradients_of_float64(channels, stride):
    torch.manual_seed(0)
    layer = torch.nn.Conv2d(channels, 48, 1, stride).to(memory_format=torch.channels_last)
    exact = copy.deepcopy(layer).double()
    stride_before_convolving(layer)
    features = torch.randn(8, channels, 32, 35).to(memory_format=torch.channels_last)
    given, wanted = layer(features), exact(features.double())
    torch.testing.assert_close(given, wanted.float())
    for output in (given, wanted):
        output.square().mean().backward()
    torch.testing.assert_close(layer.weight.grad, exact.weight.grad.float())
