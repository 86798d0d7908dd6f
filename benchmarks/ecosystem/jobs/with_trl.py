"""TRL's SFTTrainer with LoRA. The fault: a callback waits for a dashboard at every step."""

import time

import _common as common
import torch
from datasets import Dataset
from peft import LoraConfig
from transformers import TrainerCallback
from trl import SFTConfig, SFTTrainer

LIBRARY = "trl"
FAULT = {"id": "host_overhead", "culprit": "post_progress"}


def post_progress(step):
    time.sleep(0.35)  # stands for a request to a distant server


class Dashboard(TrainerCallback):
    def on_step_end(self, args, state, control, **kwargs):
        if common.FAULTY or state.global_step == state.max_steps:
            post_progress(state.global_step)


torch.set_num_threads(1)
trainer = SFTTrainer(
    "distilbert/distilgpt2",
    SFTConfig(
        common.FOLDER / "output",
        per_device_train_batch_size=2,
        num_train_epochs=1,
        use_cpu=True,
        bf16=False,
        activation_checkpointing=False,
        save_strategy="no",
        report_to=[],
        disable_tqdm=True,
    ),
    train_dataset=Dataset.from_dict({"text": [common.sentence(7) for _ in range(60)]}),
    peft_config=LoraConfig(task_type="CAUSAL_LM", fan_in_fan_out=True),
    callbacks=[Dashboard()],
)
with common.timed_loop():
    trainer.train()
common.finish(trainer.state.global_step)
