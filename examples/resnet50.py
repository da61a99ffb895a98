"""ResNet-50 as nested models: classify an image with pretrained weights, and take training steps.

    python examples/resnet50.py [IMAGE] [--weights FOLDER] [--labels FILE] [--train STEPS]
                                [--device NAME]

The weights are timm/resnet50.a1_in1k, from Hugging Face unless a folder is given.
"""

import argparse
import re
import sys
import tempfile
import time
from pathlib import Path

import numpy as np
from safetensors import SafetensorError
from safetensors.numpy import load_file, save_file

import traceonce as to
from traceonce import nn

REPOSITORY = "timm/resnet50.a1_in1k"
SIZE, CROP = 224, 0.95
MEAN, SPREAD = np.float32([0.485, 0.456, 0.406]), np.float32([0.229, 0.224, 0.225])


def convolution(filters, size, strides=1):
    # "same" would pad a strided layer more on one side, and the weights were not trained so.
    return nn.Conv2D(filters, size, strides, padding=size // 2, use_bias=False)


def normalization():
    return nn.BatchNormalization(momentum=0.9, epsilon=1e-5)


class Bottleneck(nn.Model):
    def __init__(self, width, strides):
        super().__init__()
        self.width, self.strides = width, strides
        self.conv1, self.bn1 = convolution(width, 1), normalization()
        self.conv2, self.bn2 = convolution(width, 3, strides), normalization()
        self.conv3, self.bn3 = convolution(4 * width, 1), normalization()

    def build(self, input_shape):
        changes_shape = self.strides > 1 or input_shape[-1] != 4 * self.width
        projection = [convolution(4 * self.width, 1, self.strides), normalization()]
        self.downsample = nn.Sequential(projection if changes_shape else [])

    def call(self, x):
        shortcut = self.downsample(x)
        x = nn.relu(self.bn1(self.conv1(x)))
        x = nn.relu(self.bn2(self.conv2(x)))
        return nn.relu(self.bn3(self.conv3(x)) + shortcut)


def stage(width, blocks, strides):
    return nn.Sequential([Bottleneck(width, 1 if at else strides) for at in range(blocks)])


class ResNet(nn.Model):
    """The defaults make ResNet-50. The attributes are named as in timm's weights."""

    def __init__(self, classes=1000, blocks=(3, 4, 6, 3), width=64, **kwargs):
        super().__init__(**kwargs)
        self.conv1, self.bn1 = convolution(width, 7, 2), normalization()
        self.stages = [stage(width << at, n, 2 if at else 1) for at, n in enumerate(blocks)]
        self.fc = nn.Dense(classes)

    def call(self, images):
        x = nn.max_pool(nn.relu(self.bn1(self.conv1(images))), 3, strides=2, padding=1)
        for layer in self.stages:
            x = layer(x)
        return self.fc(x.mean((1, 2)))


def training_step(model, optimizer, device="cpu"):
    """A compiled function of images and labels that takes one step, and returns the loss."""
    cross_entropy = nn.SparseCategoricalCrossentropy(from_logits=True)

    @to.function(device=device)
    def step(images, labels):
        with to.GradientTape() as tape:
            loss = cross_entropy(labels, model(images, training=True))
        variables = model.trainable_variables
        optimizer.apply_gradients(zip(tape.gradient(loss, variables), variables, strict=True))
        return loss

    return step


def from_torch(name, array):
    """One of timm's weights, under our name and with its channels last."""
    owner, _, part = name.rpartition(".")
    owner = re.sub(r"^layer(\d)", lambda found: f"stages.{int(found[1]) - 1}.layers", owner)
    owner = owner.replace("downsample", "downsample.layers")
    if array.ndim > 1:
        return f"{owner}.kernel", np.ascontiguousarray(np.moveaxis(array, (0, 1), (-1, -2)))
    parts = {"weight": "gamma", "bias": "bias" if owner == "fc" else "beta"}
    parts |= {"running_mean": "moving_mean", "running_var": "moving_variance"}
    return f"{owner}.{parts.get(part, part)}", array


def pretrained(folder=None):
    """The model, with the weights in a folder's model.safetensors or else those on the hub."""
    if folder is None:
        from huggingface_hub import hf_hub_download

        path = hf_hub_download(REPOSITORY, "model.safetensors")
    else:
        path = Path(folder, "model.safetensors")
    weights = dict(from_torch(*item) for item in load_file(path).items() if item[1].ndim)
    model = ResNet()
    # Tracing builds every layer, and computes nothing.
    to.function(model).get_concrete_function(to.TensorSpec((1, SIZE, SIZE, 3), np.float32))
    with tempfile.TemporaryDirectory() as scratch:
        save_file(weights, renamed := Path(scratch, "weights.safetensors"))
        model.load_weights(renamed)
    return model


def read_image(path=None):
    """The middle of a picture, scaled as in training. The default is one of matplotlib's."""
    from matplotlib.cbook import get_sample_data
    from PIL import Image, ImageOps

    with Image.open(path or get_sample_data("grace_hopper.jpg", asfileobj=False)) as picture:
        whole = int(SIZE / CROP)
        square = ImageOps.fit(ImageOps.exif_transpose(picture).convert("RGB"), (whole, whole))
    middle = slice((whole - SIZE) // 2, (whole + SIZE) // 2)
    return (np.asarray(square, np.float32)[middle, middle] / 255 - MEAN) / SPREAD


def main():
    parser = argparse.ArgumentParser(description=__doc__.partition("\n")[0])
    parser.add_argument("image", nargs="?", help="a picture to classify")
    parser.add_argument("--weights", metavar="FOLDER", help="a folder with model.safetensors")
    parser.add_argument("--labels", metavar="FILE", help="the names of the classes, one a line")
    parser.add_argument("--train", metavar="STEPS", type=int, default=0, help="then fit the image")
    parser.add_argument("--device", choices=to.devices(), default="cpu", help="where to run")
    options = parser.parse_args()
    try:
        names = Path(options.labels).read_text().splitlines() if options.labels else []
        image, model = read_image(options.image), pretrained(options.weights)
    except (OSError, SafetensorError, to.LoadError) as error:
        sys.exit(f"resnet50: {error}")

    model.call = to.function(model.call, device=options.device)
    chances = nn.softmax(model(image[None]))[0]
    best = np.argsort(-chances)[:5]
    for index in best:
        name = names[index] if index < len(names) else ""
        print(f"{chances[index]:6.1%}  ImageNet class {index} {name}".rstrip())

    step = training_step(model, nn.SGD(0.001, momentum=0.9), options.device)
    for number in range(1, options.train + 1):
        start = time.perf_counter()
        loss = step(np.stack([image, image[:, ::-1]]), np.full(2, best[0]))
        print(f"Step {number}: loss {loss:.4f}, {time.perf_counter() - start:.2f} s")


if __name__ == "__main__":
    main()
