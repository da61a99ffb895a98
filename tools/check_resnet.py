"""Holds examples/resnet50.py to PyTorch on the pretrained weights: `python -m tools.check_resnet`.

It needs torch and the `examples` extra, and downloads the weights unless given their folder.
"""

import sys
from pathlib import Path

import numpy as np
import torch
from huggingface_hub import hf_hub_download
from safetensors.torch import load_file
from torch.nn import functional

import traceonce as to
from examples import resnet50
from traceonce import nn

TOLERANCE, RATE = 1e-3, 0.001


def torch_logits(weights, images, training):
    def unit(x, convolution, norm, stride=1):
        kernel = weights[f"{convolution}.weight"]
        x = functional.conv2d(x, kernel, stride=stride, padding=kernel.shape[-1] // 2)
        parts = ("running_mean", "running_var", "weight", "bias")
        return functional.batch_norm(x, *(weights[f"{norm}.{part}"] for part in parts), training)

    x = unit(torch.from_numpy(images).permute(0, 3, 1, 2), "conv1", "bn1", 2).relu()
    x = functional.max_pool2d(x, 3, 2, 1)
    for stage, blocks in enumerate((3, 4, 6, 3), 1):
        for block in range(blocks):
            at, stride = f"layer{stage}.{block}.", 2 if stage > 1 and not block else 1
            y = unit(x, at + "conv1", at + "bn1").relu()
            y = unit(unit(y, at + "conv2", at + "bn2", stride).relu(), at + "conv3", at + "bn3")
            x = x if block else unit(x, at + "downsample.0", at + "downsample.1", stride)
            x = (x + y).relu()
    return functional.linear(x.mean((2, 3)), weights["fc.weight"], weights["fc.bias"])


def torch_losses(weights, images, labels):
    """Before and after one step of SGD."""
    trained = [
        w.requires_grad_() for name, w in weights.items() if name.endswith(("weight", "bias"))
    ]
    optimizer = torch.optim.SGD(trained, RATE)
    for _ in range(2):
        loss = functional.cross_entropy(torch_logits(weights, images, True), torch.tensor(labels))
        loss.backward()
        optimizer.step()
        yield loss.item()


def main(folder=None):
    folder = folder or Path(hf_hub_download(resnet50.REPOSITORY, "model.safetensors")).parent
    model, weights = resnet50.pretrained(folder), load_file(Path(folder, "model.safetensors"))
    image = resnet50.read_image()
    images, labels = np.stack([image, image[::-1], -image, image.swapaxes(0, 1)]), np.arange(4)

    gap = abs(to.function(model)(images) - torch_logits(weights, images, False).numpy()).max()
    print(f"The logits differ by at most {gap:.1e}")
    step = resnet50.training_step(model, nn.SGD(RATE))
    losses = [float(step(images, labels)) for _ in range(2)]
    expected = list(torch_losses(weights, images, labels))
    print(f"Two steps lose {np.round(losses, 4)}, and {np.round(expected, 4)} in torch")
    # In float32 rounding alone moves the step's effect by about 1%. In float64 the two agree.
    is_same_step = np.allclose(np.diff(losses), np.diff(expected), rtol=0.03)
    if not (gap < TOLERANCE and abs(losses[0] - expected[0]) < TOLERANCE and is_same_step):
        sys.exit("The two do not agree")


if __name__ == "__main__":
    main(*sys.argv[1:2])
