"""Shrink the sentence encoder all-MiniLM-L6-v2 with no labels, and score it in ONNX Runtime.

    python examples/sentence_encoder.py stsb-train.csv stsb-dev.csv small.onnx --flops 0.5

Each row of the two files has two sentences and their similarity, as in the STS Benchmark (Cer et
al., 2017). It needs huggingface_hub, tokenizers and onnxruntime, and downloads 90 MB.
"""

import argparse
import csv
import time
from pathlib import Path

import numpy as np
import onnxruntime
from huggingface_hub import hf_hub_download
from scipy.stats import spearmanr
from tokenizers import Tokenizer

import slimnet as sn

MODEL = "Xenova/all-MiniLM-L6-v2"
FIELDS = {"input_ids": "ids", "attention_mask": "attention_mask", "token_type_ids": "type_ids"}
TRAINING_LENGTH = 32


def read_pairs(path):
    with open(path, newline="", encoding="utf-8") as file:
        first, second, similarities = zip(*csv.reader(file), strict=True)
    return first, second, np.array(similarities, float)


def tokenize(sentences, most):
    """Return the model's three inputs, padded to the longest sentence."""
    tokenizer = Tokenizer.from_file(hf_hub_download(MODEL, "tokenizer.json"))
    tokenizer.enable_truncation(most)
    tokenizer.enable_padding()
    rows = tokenizer.encode_batch(list(sentences))
    return {name: np.array([getattr(row, x) for row in rows]) for name, x in FIELDS.items()}


def training_inputs(path, n_sentences):
    first, second, _ = read_pairs(path)
    sentences = np.random.default_rng(0).permutation(sorted({*first, *second}))
    return tokenize(sentences[:n_sentences].tolist(), TRAINING_LENGTH)


def spearman(encode, path):
    """Score a function from inputs to a vector for each token. Sentences keep their own lengths."""
    first, second, similarities = read_pairs(path)
    inputs = tokenize(first + second, 128)
    lengths, vectors = inputs["attention_mask"].sum(1), {}
    for length in np.unique(lengths):
        rows = np.flatnonzero(lengths == length)
        means = encode({name: x[rows, :length] for name, x in inputs.items()}).mean(1)
        vectors.update(zip(rows, means / np.linalg.norm(means, axis=1, keepdims=True), strict=True))
    cosines = [vectors[row] @ vectors[row + len(first)] for row in range(len(first))]
    return spearmanr(cosines, similarities).statistic


def encoder(path):
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = 1
    session = onnxruntime.InferenceSession(path, options)
    return lambda inputs: session.run(None, inputs)[0]


def milliseconds(encoders, length):
    """Return each encoder's median time for one sentence. They take turns."""
    inputs, times = tokenize(["word " * length], length), np.zeros((40, len(encoders)))
    for turn, index in np.ndindex(times.shape):
        start = time.thread_time()
        encoders[index](inputs)
        times[turn, index] = time.thread_time() - start
    return 1000 * np.median(times, 0)


def main():
    parser = argparse.ArgumentParser(description=__doc__.partition("\n")[0])
    for name in ("train", "dev", "output"):
        parser.add_argument(name, type=Path)
    parser.add_argument("--flops", type=float, help="the share to keep; by default, half")
    parser.add_argument("--params", type=float, help="the share to keep")
    parser.add_argument("--sentences", type=int, default=4096)
    arguments = parser.parse_args()
    budget = sn.Budget(arguments.flops or (None if arguments.params else 0.5), arguments.params)
    original = hf_hub_download(MODEL, "onnx/model.onnx")
    inputs = training_inputs(arguments.train, arguments.sentences)

    start, cpu = time.perf_counter(), time.process_time()
    small = sn.load(original).shrink(inputs, None, budget, epochs=2)
    small.export(arguments.output)
    print(small.report)
    print(f"{time.perf_counter() - start:.0f} s, {time.process_time() - cpu:.0f} s of CPU")

    encoders = [encoder(original), encoder(arguments.output)]
    print(
        "Spearman: {:.4f} before, {:.4f} after".format(
            *(spearman(x, arguments.dev) for x in encoders)
        )
    )
    for length in (16, 32, 128):
        before, after = milliseconds(encoders, length)
        print(f"{length} tokens: {before:.1f} ms before, {after:.1f} after, {before / after:.2f}×")


if __name__ == "__main__":
    main()
