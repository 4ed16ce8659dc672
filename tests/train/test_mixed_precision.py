import pytest
import torch

from multibox_train.mixed_precision import prepare_bfloat16


@pytest.mark.parametrize("groups", [1, 128])
@pytest.mark.parametrize("sides", [(1, 1), (3, 1), (1, 3), (2, 2)])
def test_gradients_on_the_smallest_maps_are_those_of_float32(sides, groups):
    torch.manual_seed(0)
    layer = torch.nn.Conv2d(128, 256, 3, 2, 1, groups=groups).to(memory_format=torch.channels_last)
    features = torch.randn(8, 128, *sides).to(memory_format=torch.channels_last)
    wanted = torch.autograd.grad(layer(features).sum(), layer.weight)
    if not prepare_bfloat16(layer, torch.device("cpu")):
        pytest.skip("needs a CPU with bfloat16")
    for _ in range(10):
        torch.full((400_000,), 1e30)  # what a kernel that reads unset memory then finds
        with torch.autocast("cpu", torch.bfloat16):
            total = layer(features).float().sum()
        torch.testing.assert_close(torch.autograd.grad(total, layer.weight), wanted, atol=0.2, rtol=0)
