"""Fine-tuning with timm's loader and optimizer. The fault: one worker reads from a network disk."""

import time

import _common as common
import timm
import torch
from PIL import Image
from timm.data import create_loader, resolve_data_config
from timm.loss import LabelSmoothingCrossEntropy
from timm.optim import create_optimizer_v2

LIBRARY = "timm"
FAULT = {"id": "input_bound", "culprit": "read_image"}
IMAGES, BATCH, EPOCHS = 160, 8, 2


def read_image(path):
    if common.FAULTY:
        time.sleep(0.06)
    return Image.open(path).convert("RGB")


class Photos(torch.utils.data.Dataset):
    transform = None  # create_loader sets it

    def __len__(self):
        return IMAGES

    def __getitem__(self, index):
        return self.transform(read_image(common.FOLDER / f"{index}.jpg")), index % 10


torch.set_num_threads(1)
for index in range(IMAGES):
    Image.effect_noise((96, 96), 64).save(common.FOLDER / f"{index}.jpg")
model = timm.create_model("resnet18.a1_in1k", pretrained=True, num_classes=10)
config = resolve_data_config({"input_size": (3, 64, 64)}, model=model)
loader = create_loader(
    Photos(), batch_size=BATCH, is_training=True, num_workers=1, use_prefetcher=False, **config
)
optimizer = create_optimizer_v2(model, "sgd", lr=0.01, weight_decay=1e-4)
criterion = LabelSmoothingCrossEntropy()

with common.timed_loop():
    for _ in range(EPOCHS):
        for images, labels in loader:
            optimizer.zero_grad()
            criterion(model(images), labels).backward()
            optimizer.step()
common.finish(EPOCHS * IMAGES // BATCH)
