import warnings

from _common import job, main, say


def label(row, predict):
    return {"label": predict(torch.tensor([row["input_ids"]])).logits.argmax()}


@job(6, HF_HUB_OFFLINE="1", HF_HUB_DISABLE_TELEMETRY="1")
def a_trainer_on_a_mapped_data_set():
    """`datasets` pickles the mapped function with dill, and names its cache after the result."""
    global optimizer, torch
    import datasets
    import torch
    import transformers

    warnings.simplefilter("ignore")
    datasets.disable_progress_bars()
    transformers.set_seed(0)
    sizes = {"hidden_size": 8, "intermediate_size": 8, "num_attention_heads": 1}
    config = transformers.BertConfig(vocab_size=30, num_hidden_layers=1, **sizes)
    model = transformers.BertForSequenceClassification(config)
    transformers.logging.disable_progress_bar()

    rows = datasets.Dataset.from_dict({"input_ids": [[n, 1, 2] for n in range(24)]})
    rows = rows.map(label, fn_kwargs={"predict": model.__call__})
    say(rows._fingerprint)
    options = {"report_to": [], "disable_tqdm": True, "use_cpu": True, "num_train_epochs": 2}
    arguments = transformers.TrainingArguments("out", **options)
    trainer = transformers.Trainer(model, arguments, train_dataset=rows)
    trainer.remove_callback(transformers.PrinterCallback)
    say(trainer.train().training_loss)
    optimizer = trainer.optimizer.optimizer
    say(len(datasets.fingerprint.Hasher.hash(torch.optim.SGD(model.parameters()))))


if __name__ == "__main__":
    main()
