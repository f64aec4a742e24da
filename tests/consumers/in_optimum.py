"""Loads folders in the real optimum, and prints what each gives. It runs in optimum's own environment.

Standard input has a JSON list of [ORTModel class, folder, its options, a text or the path of saved input features].
"""

import json
import sys

import numpy as np
import optimum.onnxruntime
import torch
import transformers


def answer(kind, folder, options, given):
    model = getattr(optimum.onnxruntime, kind).from_pretrained(folder, **options)
    if given.endswith(".npy"):
        return model.generate(input_features=torch.from_numpy(np.load(given)))[0].tolist()
    inputs = transformers.AutoTokenizer.from_pretrained(folder)(given, return_tensors="pt")
    if kind == "ORTModelForSequenceClassification":
        return model(**inputs).logits[0].tolist()
    return model.generate(**inputs, max_new_tokens=12, do_sample=False)[0].tolist()


print(json.dumps([answer(*request) for request in json.load(sys.stdin)]))
