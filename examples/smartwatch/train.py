"""From a smartwatch's motion to firmware that names the exercise, on a Cortex-M4 in QEMU.

    pip download --no-deps seglearn==1.2.5
    python examples/smartwatch/train.py seglearn-1.2.5-py3-none-any.whl build/smartwatch

That wheel has seglearn's recordings (David Burns and others, BSD-3-Clause): 6 axes at 50 Hz, of 10
people who do 7 shoulder exercises. On Debian the rest needs gcc-arm-none-eabi,
libnewlib-arm-none-eabi and qemu-system-arm.
"""

import subprocess
import sys
import zipfile
from pathlib import Path

import numpy as np

import slimnet as sn
from slimnet import slim

WINDOW = 128
COMPILE = """arm-none-eabi-gcc -O2 -mcpu=cortex-m4 -mthumb -Wall -Wextra -I. -o firmware.elf
    --specs=rdimon.specs -Wl,--section-start=.vectors=0"""
RUN = """qemu-system-arm -M mps2-an386 -display none -serial none -monitor none -net none
    -semihosting -kernel firmware.elf"""


def read(wheel):
    with zipfile.ZipFile(wheel).open("seglearn/data/watch_dataset.npy") as file:
        # seglearn publishes this as a pickled dict, and in no other form.
        return np.load(file, allow_pickle=True, encoding="latin1").item()


def windows(recordings, chosen, stride):
    x, y = [], []
    for at in np.flatnonzero(chosen):
        series = recordings["X"][at]
        for start in range(0, len(series) - WINDOW + 1, stride):
            x.append(series[start : start + WINDOW])
            y.append(recordings["y"][at])
    return np.float32(x), np.array(y)


def network(x):
    for width in (16, 32, 32):
        x = slim.conv1d(x, width, 5, stride=2, normalizer_fn=slim.batch_norm)
    return slim.fully_connected(sn.reduce_mean(x, 1), 7, activation_fn=None)


def main(recordings, folder, epochs=10):
    # The test is on three people whom the network has never seen.
    x, y = windows(recordings, recordings["subject"] <= 7, 16)
    x_test, y_test = windows(recordings, recordings["subject"] > 7, WINDOW)
    model = sn.Model(network, x.shape[1:], standardize=True, seed=0)
    model.fit(x, y, epochs=epochs)
    tiny = model.shrink(x, y, sn.Budget(flash=6000, ram=1500), epochs=epochs, quantize=True)
    tiny.schema = {"inputs": {}, "targets": {"exercise": list(recordings["y_labels"])}}
    for name, each in (("floats", model), ("int8", tiny)):
        print(f"{name}: {each.evaluate(x_test, y_test)['accuracy']:.1%}, {each.memory}")

    (folder := Path(folder)).mkdir(parents=True, exist_ok=True)
    tiny.export(folder / "watch.c", ends="int8")
    x_test.astype("<f4").tofile(folder / "sensor.bin")
    firmware = Path(__file__).resolve().with_name("firmware.c")
    subprocess.run([*COMPILE.split(), firmware, "watch.c", "-lm"], cwd=folder, check=True)
    said = subprocess.run(RUN.split(), cwd=folder, check=True, capture_output=True, text=True)
    found, names = said.stdout.splitlines(), np.array(recordings["y_labels"])
    print(f"firmware: {np.mean(found == names[y_test]):.1%} of {len(found)} windows")
    return found, names[tiny.predict(x_test).argmax(1)].tolist(), names[y_test].tolist()


if __name__ == "__main__":
    main(read(sys.argv[1]), sys.argv[2])
