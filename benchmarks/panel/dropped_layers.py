"""What `examples/sentence_encoder.py` has to beat: MiniLM with layers dropped by hand.

    python -m benchmarks.panel.dropped_layers stsb-train.csv stsb-dev.csv --layers 0 5

PyTorch trains the layers that stay to give the original's last hidden state, on the example's
sentences and for its two epochs. It needs transformers.
"""

from __future__ import annotations

import argparse
import time

import torch
from torch import nn
from transformers import BertModel

from examples.sentence_encoder import spearman, training_inputs

_MODEL = "sentence-transformers/all-MiniLM-L6-v2"
_BATCH_SIZE, _EPOCHS = 32, 2


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.partition("\n")[0])
    parser.add_argument("train")
    parser.add_argument("dev")
    parser.add_argument("--layers", nargs="+", type=int, default=[0, 5])
    parser.add_argument("--rate", type=float, default=3e-4)
    arguments = parser.parse_args()
    torch.set_num_threads(1)
    torch.manual_seed(0)
    inputs = training_inputs(arguments.train, 4096)
    # It stays in inference mode, since dropout would only blur the teacher's targets.
    model = BertModel.from_pretrained(_MODEL, use_kernels=False).eval()

    def states(batch: dict, rows: object = slice(None)) -> torch.Tensor:
        return model(**{x: torch.from_numpy(y)[rows] for x, y in batch.items()}).last_hidden_state

    start, everything = time.process_time(), torch.arange(len(inputs["input_ids"]))
    with torch.no_grad():
        targets = torch.cat([states(inputs, rows) for rows in everything.split(_BATCH_SIZE)])
    model.encoder.layer = nn.ModuleList(model.encoder.layer[index] for index in arguments.layers)
    batches = [x for _ in range(_EPOCHS) for x in torch.randperm(len(targets)).split(_BATCH_SIZE)]
    optimizer = torch.optim.Adam(model.parameters(), fused=True)
    schedule = torch.optim.lr_scheduler.OneCycleLR(
        optimizer, arguments.rate, len(batches), pct_start=0.1
    )
    for rows in batches:
        optimizer.zero_grad()
        nn.functional.mse_loss(states(inputs, rows), targets[rows]).backward()
        optimizer.step()
        schedule.step()
    seconds = time.process_time() - start
    with torch.no_grad():
        score = spearman(lambda batch: states(batch).numpy(), arguments.dev)
    print(f"layers {arguments.layers}: Spearman {score:.4f}, {seconds:.0f} s of CPU")


if __name__ == "__main__":
    main()
