"""Fine-tunes a small BERT with `Trainer`. With an argument, it ends once it has come to its second step."""

import sys

import torch
from datasets import Dataset
from transformers import BertConfig, BertForSequenceClassification, Trainer, TrainerCallback, TrainingArguments


class Stop(TrainerCallback):
    def on_step_begin(self, args, state, control, **kwargs):
        if sys.argv[1:] and state.global_step == 1:
            print("second step")
            sys.exit()


rows = Dataset.from_dict({"input_ids": torch.randint(30_000, (500, 64)).tolist(), "label": [0, 1] * 250})
config = BertConfig(hidden_size=256, num_hidden_layers=4, num_attention_heads=4, intermediate_size=1024)
arguments = TrainingArguments("out", eval_strategy="epoch", report_to="none")
model = BertForSequenceClassification(config)
Trainer(model, arguments, train_dataset=rows, eval_dataset=rows, callbacks=[Stop()]).train()
