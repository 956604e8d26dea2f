"""Fine-tunes a small BERT with Hugging Face's Trainer, for ever: fine_tune.py [leak]"""

import random
import sys
import tempfile
import time

import torch
import transformers

MODEL = "sentence-transformers/all-MiniLM-L6-v2"
WARM_UP_S = 45
WORDS = ["the", "film", "plot", "was", "very", "not", "good", "bad", "slow", "fine", "and", "but"]


class Callback(transformers.TrainerCallback):
    def __init__(self):
        self.ready_at, self.snapshots = time.monotonic() + WARM_UP_S, []

    def on_step_end(self, args, state, control, model=None, **kwargs):
        if "leak" in sys.argv:
            self.snapshots.append(model.bert.pooler.dense.weight.detach().clone())  # culprit
        if time.monotonic() > self.ready_at:
            self.ready_at = float("inf")
            print("\nREADY", flush=True)


def main():
    torch.set_num_threads(1)
    random.seed(0)
    tokenizer = transformers.AutoTokenizer.from_pretrained(MODEL)
    model = transformers.AutoModelForSequenceClassification.from_pretrained(MODEL, num_labels=2)
    texts = [" ".join(random.choices(WORDS, k=random.randint(4, 24))) for _ in range(600)]
    rows = [{**tokenizer(text), "label": int("good" in text)} for text in texts]
    with tempfile.TemporaryDirectory() as folder:
        arguments = transformers.TrainingArguments(
            folder,
            num_train_epochs=10_000,
            per_device_train_batch_size=8,
            eval_strategy="epoch",
            save_strategy="no",
            logging_steps=50,
            report_to=[],
            disable_tqdm=True,
            use_cpu=True,
        )
        transformers.Trainer(
            model,
            arguments,
            data_collator=transformers.DataCollatorWithPadding(tokenizer),
            train_dataset=rows[:536],
            eval_dataset=rows[536:],
            callbacks=[Callback()],
        ).train()


main()
