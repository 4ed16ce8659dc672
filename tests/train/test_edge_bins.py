import numpy as np
import pytest
import safetensors.torch
import torch

from multibox.boxes import decode
from multibox_export.onnx_export import export_onnx
from multibox_train.checkpoints import load_checkpoint
from multibox_train.edge_bins import BINS, box_matrix, distribution_loss, edges_to_offsets
from multibox_train.models.ssd_fast import SsdFast, make_spec
from multibox_train.transfer import initialise_from

PRIOR = torch.tensor([[100.0, 60, 32, 64]])  # a bin is 4 px across and 8 px down, and bin 1 is the centre


def edges(*shares):
    """Logits from each edge's {bin: probability}."""
    return torch.tensor([[one.get(place, 1e-12) for place in range(BINS)] for one in shares]).log().view(1, 1, -1)


def box_of(logits, prior=PRIOR):
    return decode(edges_to_offsets(logits, box_matrix(), (0.1, 0.2)), prior, (0.1, 0.2), torch)[0, 0].tolist()


def test_a_box_is_its_edges_expected_distances():
    assert box_of(edges({3: 1}, {2: 0.5, 3: 0.5}, {15: 1}, {1: 1})) == pytest.approx([92, 48, 156, 60], abs=1e-3)
    assert box_of(edges({0: 0.25, 1: 0.75}, {2: 1}, {2: 1}, {2: 1})) == pytest.approx([101, 52, 104, 68], abs=1e-3)
    left, top, right, bottom = box_of(edges(*[{0: 1}] * 4))
    assert 0 < right - left < bottom - top < 2


def test_the_loss_is_the_cross_entropy_of_the_two_nearest_bins():
    box = torch.tensor([[[92.0, 50, 900, 60]]])  # bins 3, 2.25, far beyond 15, and 1
    logits = edges({3: 0.5, 9: 0.5}, {2: 0.8, 3: 0.2}, {15: 1}, {1: 1})
    expected = -(np.log(0.5) + 0.75 * np.log(0.8) + 0.25 * np.log(0.2)) / 4
    assert distribution_loss(logits, box, PRIOR).item() == pytest.approx(expected, abs=1e-5)


@pytest.mark.parametrize("size", [(320, 320), (640, 352), (4096, 2048)])
def test_the_coarsest_priors_reach_across_any_input(size):
    level = make_spec(("a",), size).priors[-1]
    prior = torch.tensor([[size[0] / 2 + level.step[0] / 2, size[1] / 2, *level.sizes[0]]])
    assert box_of(edges(*[{BINS - 1: 1}] * 4), prior)[0] <= 0


def test_a_checkpoint_that_gives_offsets_directly_runs_exports_and_fine_tunes(tmp_path):
    """The expected values come from multibox 0.1.0, which wrote such heads."""
    spec, rng, weights = make_spec(("cat", "dog"), (64, 64)), np.random.default_rng(0), {}
    for name, tensor in sorted(SsdFast(spec).state_dict().items()):
        if name.startswith("heads") and name.split(".")[2] == "1":
            tensor = tensor[:6]
        if tensor.ndim == 4:
            tensor = torch.tensor(rng.uniform(-1, 1, tensor.shape) / tensor[0].numel() ** 0.5).float()
        elif tensor.ndim:
            tensor = torch.tensor(rng.uniform(0.5, 1, tensor.shape)).float()
        weights[name] = tensor
    safetensors.torch.save_file(weights, tmp_path / "old.safetensors", spec.to_metadata())
    old, image = load_checkpoint(tmp_path / "old.safetensors"), rng.integers(256, size=(1, 64, 64, 3), dtype=np.uint8)
    offsets, scores = old(torch.from_numpy(image))
    expected = [
        [0.68741, 1.16569, 0.72142, 0.68913, 0.70309, 0.75564],
        [0.83244, 0.6583, 0.75955, 0.97034, 0.72474, 0.6929],
    ]
    np.testing.assert_allclose(torch.cat((offsets, scores), dim=-1)[0, [0, 84]], expected, atol=2e-5)
    export_onnx(tmp_path / "old.safetensors", tmp_path / "old.onnx")
    new = SsdFast(spec).eval()
    assert initialise_from(new, old) == ("cat", "dog")
    torch.testing.assert_close(new(torch.from_numpy(image))[1], scores)
