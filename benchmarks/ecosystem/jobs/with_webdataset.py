"""WebDataset on local shards. The fault: a costly filter runs on each image in every epoch."""

import _common as common
import torch
import webdataset as wds
from PIL import Image, ImageFilter
from torchvision.models import resnet18
from torchvision.transforms.functional import to_tensor

LIBRARY = "webdataset"
FAULT = {"id": "input_bound", "culprit": "denoise"}
SHARDS, PER_SHARD, BATCH, EPOCHS = 4, 40, 8, 2


def denoise(image):
    return image.filter(ImageFilter.MedianFilter(11))


def preprocess(image):
    if common.FAULTY:
        image = denoise(image)
    return to_tensor(image.resize((64, 64)))


torch.set_num_threads(1)
with wds.ShardWriter(str(common.FOLDER / "%d.tar"), maxcount=PER_SHARD, verbose=0) as writer:
    for index in range(SHARDS * PER_SHARD):
        noise = Image.effect_noise((80, 80), 64)
        writer.write({"__key__": str(index), "jpg": noise, "cls": index % 10})
samples = (
    wds.WebDataset(str(common.FOLDER / f"{{0..{SHARDS - 1}}}.tar"), shardshuffle=SHARDS)
    .shuffle(32)
    .decode("pil")
    .to_tuple("jpg", "cls")
    .map_tuple(preprocess, torch.tensor)
)
loader = wds.WebLoader(samples.batched(BATCH), batch_size=None)
model = resnet18(num_classes=10)
optimizer = torch.optim.SGD(model.parameters(), 0.01, momentum=0.9)

with common.timed_loop():
    for _ in range(EPOCHS):
        for images, labels in loader:
            optimizer.zero_grad()
            torch.nn.functional.cross_entropy(model(images), labels).backward()
            optimizer.step()
common.finish(EPOCHS * SHARDS * PER_SHARD // BATCH)
