"""The peer of photographs.py: timm's MobileNetV3-large, with every layer tuned at 160 pixels.

    python benches/photographs_pytorch.py TRAIN TEST SEED

Each file is decoded once. The output layer starts at zero, and the images are flipped and cropped.
"""

import json
import math
import sys
import time
from concurrent.futures import ThreadPoolExecutor

import timm
import torch
from PIL import Image
from torchvision.datasets import ImageFolder
from torchvision.transforms import v2

SIDE, STORED, BATCH, RATE = 160, 184, 32, 0.001
LEAST_EPOCHS, LEAST_STEPS = 3, 90
PREPARE = v2.Compose([v2.Resize(STORED), v2.CenterCrop(STORED), v2.PILToTensor()])
AUGMENT = v2.Compose([v2.RandomResizedCrop(SIDE, (0.5, 1)), v2.RandomHorizontalFlip()])
NORMALIZE = v2.Normalize(timm.data.IMAGENET_DEFAULT_MEAN, timm.data.IMAGENET_DEFAULT_STD)


def load(folder):
    paths, labels = zip(*ImageFolder(folder).samples, strict=True)
    with ThreadPoolExecutor(torch.get_num_threads()) as pool:
        images = list(pool.map(lambda path: PREPARE(Image.open(path).convert("RGB")), paths))
    return torch.stack(images), torch.tensor(labels)


def as_input(images):
    return NORMALIZE(images / 255).contiguous(memory_format=torch.channels_last)


def train(images, labels):
    classes = int(labels.max()) + 1
    model = timm.create_model("mobilenetv3_large_100.ra_in1k", pretrained=True, num_classes=classes)
    torch.nn.init.zeros_(model.classifier.weight)
    model = model.to(memory_format=torch.channels_last).train()
    steps = math.ceil(len(labels) / BATCH)
    epochs = max(LEAST_EPOCHS, math.ceil(LEAST_STEPS / steps))
    optimizer = torch.optim.AdamW(model.parameters(), RATE, fused=True)
    schedule = torch.optim.lr_scheduler.OneCycleLR(optimizer, RATE, epochs * steps, pct_start=0.15)
    for _ in range(epochs):
        for rows in torch.randperm(len(labels)).tensor_split(steps):
            outputs = model(as_input(torch.stack([AUGMENT(image) for image in images[rows]])))
            optimizer.zero_grad()
            torch.nn.functional.cross_entropy(outputs, labels[rows]).backward()
            optimizer.step()
            schedule.step()
    return model.eval()


def main(training, testing, seed):
    torch.manual_seed(int(seed))
    model = train(*load(training))
    began, (images, labels) = time.perf_counter(), load(testing)
    with torch.inference_mode():
        outputs = [model(as_input(v2.CenterCrop(SIDE)(some))) for some in images.split(BATCH)]
    confidence, predicted = torch.cat(outputs).softmax(1).max(1)
    result = {"confidence": confidence.tolist(), "is_right": (predicted == labels).tolist()}
    print(json.dumps(result | {"testing": time.perf_counter() - began}))


if __name__ == "__main__":
    main(*sys.argv[1:])
