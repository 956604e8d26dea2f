"""Hugging Face's Trainer gathers the logits of a long evaluation, which starts on a line of input.

gathers_logits.py [fixed]: with `fixed`, only each token's prediction is kept.
"""

import sys
import tempfile
import time

import torch
import transformers

VOCABULARY, TOKENS = 2000, 16


class Tokens(torch.utils.data.Dataset):
    def __init__(self, length):
        self.length = length

    def __len__(self):
        return self.length

    def __getitem__(self, index):
        time.sleep(0.02)
        tokens = torch.randint(VOCABULARY, (TOKENS,))
        return {"input_ids": tokens, "labels": tokens}


def predictions(logits, labels):
    return logits.argmax(-1)


def main(folder):
    torch.set_num_threads(1)
    config = transformers.BertConfig(
        vocab_size=VOCABULARY,
        hidden_size=16,
        num_hidden_layers=1,
        num_attention_heads=1,
        intermediate_size=16,
    )
    trainer = transformers.Trainer(
        transformers.BertForMaskedLM(config),
        transformers.TrainingArguments(
            folder,
            max_steps=1,
            eval_strategy="steps",
            eval_steps=1,
            save_strategy="no",
            report_to=[],
            disable_tqdm=True,
            use_cpu=True,
        ),
        train_dataset=Tokens(8),
        eval_dataset=Tokens(6000),
        compute_metrics=lambda evaluation: {},
        preprocess_logits_for_metrics=predictions if "fixed" in sys.argv else None,
    )
    print("READY", flush=True)
    input()
    trainer.train()  # culprit


with tempfile.TemporaryDirectory() as folder:
    main(folder)
