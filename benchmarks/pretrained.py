"""Photos or text: an unedited `nasdsl init` and `search`, beside a frozen encoder with a head.

python -m benchmarks.pretrained FOLDER_OF_PHOTOS
python -m benchmarks.pretrained TRAIN.csv --test TEST.csv --target COLUMN

Both are timed as processes, with the model downloaded and no features cached. The peer uses the
model and the size of picture that `init` chose. Without `--test`, a quarter is held out.
"""

import argparse
import json
import os
import re
import shutil
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import numpy as np

from benchmarks.live.processes import NASDSL


def split(data: Path, test: Path | None, seed: int, folder: Path) -> tuple[Path, Path]:
    import pandas as pd
    from sklearn.model_selection import train_test_split

    if test:
        return data, test
    if not data.is_dir():
        parts = train_test_split(pd.read_csv(data), test_size=0.25, random_state=seed)
        for name, part in zip(("train", "test"), parts, strict=True):
            part.to_csv(folder / f"{name}.csv", index=False)
        return folder / "train.csv", folder / "test.csv"
    files = sorted(data.glob("*/*"))
    classes = [file.parent.name for file in files]
    parts = train_test_split(files, test_size=0.25, random_state=seed, stratify=classes)
    for name, part in zip(("train", "test"), parts, strict=True):
        for file in part:
            (folder / name / file.parent.name).mkdir(parents=True, exist_ok=True)
            shutil.copy(file, folder / name / file.parent.name)
    return folder / "train", folder / "test"


def examples(data: Path, target: str | None) -> tuple[list, list]:
    if data.is_dir():
        files = sorted(data.glob("*/*"))
        return files, [file.parent.name for file in files]
    import pandas as pd

    table = pd.read_csv(data)
    return table.drop(columns=target).iloc[:, 0].tolist(), table[target].tolist()


def picture_encoder(model: str, side: int):
    import keras_hub
    from PIL import Image

    backbone = keras_hub.models.Backbone.from_preset(model, image_shape=(side, side, 3))

    def encode(files):
        x = np.array([Image.open(file).convert("RGB").resize((side, side)) for file in files])
        x = np.float32((x / 255 - [0.485, 0.456, 0.406]) / [0.229, 0.224, 0.225])
        tokens = backbone.predict({"images": x}, 16, verbose=0)
        return np.hstack([tokens[:, 0], tokens[:, 1:].mean(axis=1)])

    return encode


def text_encoder(model: str):
    import keras_hub
    import tokenizers

    backbone = keras_hub.models.Backbone.from_preset(model)
    tokenizer = tokenizers.Tokenizer.from_pretrained(model.removeprefix("hf://")).compile()

    def encode(texts):
        options = {"padding": None, "truncation": tokenizers.Truncation(256)}
        ids = [each.ids for each in tokenizer.encode_batch(texts, **options)]
        order, vectors = np.argsort(list(map(len, ids))), []
        for rows in np.array_split(order, len(ids) // 64 + 1):
            x = np.int32([ids[row] + [0] * (len(ids[rows[-1]]) - len(ids[row])) for row in rows])
            fed = {"token_ids": x, "padding_mask": np.sign(x), "segment_ids": 0 * x}
            tokens = backbone.predict_on_batch(fed)["sequence_output"]
            vectors.append((tokens * np.sign(x)[..., None]).sum(1) / np.sign(x).sum(1)[:, None])
        return np.vstack(vectors)[order.argsort()]

    return encode


def peer(order: dict) -> None:
    """Prints when its model was ready, and its accuracy at the best of three penalties."""
    from sklearn.linear_model import LogisticRegression
    from sklearn.preprocessing import StandardScaler

    model, side = order["model"], order["side"]
    encode = picture_encoder(model, side) if side else text_encoder(model)
    x, y = examples(Path(order["train"]), order["target"])
    scaler = StandardScaler().fit(x := encode(x))
    heads = [LogisticRegression(C=0.1, max_iter=1000).fit(scaler.transform(x), y)]
    ready = time.time()
    heads += [LogisticRegression(C=c, max_iter=1000).fit(scaler.transform(x), y) for c in (0.01, 1)]
    new, truth = examples(Path(order["test"]), order["target"])
    new = scaler.transform(encode(new))
    print(json.dumps([ready, [head.score(new, truth) for head in heads]]))


def compare(data: Path, test: Path | None, target: str | None, seed: int, folder: Path) -> None:
    import nasdsl

    train, test = split(data, test, seed, folder)
    os.environ["NASDSL_CACHE"], spec = str(folder / "cache"), folder / "spec.nas"
    search = [*NASDSL, "search", spec, "--seed", str(seed), "--out"]
    init = [*NASDSL, "init", train, "-o", spec, *(["--target", target] if target else [])]
    seconds = []
    for commands in ([init, [*search, folder / "run"]], [[*search, folder / "again"]]):
        start = time.time()
        for command in commands:
            subprocess.run(command, check=True, capture_output=True)
        seconds.append(time.time() - start)

    side = re.search(r"size=(\d+)", text := spec.read_text())
    order = {"train": str(train), "test": str(test), "target": target}
    order |= {"model": re.search(r'pretrained "(.+?)"', text)[1], "side": side and int(side[1])}
    start = time.time()
    command = [sys.executable, "-m", "benchmarks.pretrained", "--peer", json.dumps(order)]
    said = subprocess.run(command, check=True, capture_output=True, text=True).stdout
    ready, accuracies = json.loads(said.splitlines()[-1])

    new, truth = examples(test, target)
    answers = nasdsl.open_run(folder / "run").predict(new)
    ours = np.mean(answers[target or "prediction"] == truth)
    print(
        f"seed {seed}: nasdsl {ours:.2%} in {seconds[0]:.0f} s ({seconds[1]:.0f} s a second time); "
        f"the peer {accuracies[0]:.2%} in {ready - start:.0f} s "
        f"({max(accuracies):.2%} with the penalty that suits the test set)",
        flush=True,
    )


def main() -> None:
    parser = argparse.ArgumentParser("python -m benchmarks.pretrained", description=__doc__)
    parser.add_argument("data", type=Path, nargs="?")
    parser.add_argument("--test", type=Path)
    parser.add_argument("--target")
    parser.add_argument("--seeds", type=int, nargs="+", default=[0])
    parser.add_argument("--peer", type=json.loads, help=argparse.SUPPRESS)
    options = parser.parse_args()
    if options.peer:
        return peer(options.peer)
    for seed in options.seeds:
        with tempfile.TemporaryDirectory() as folder:
            compare(options.data.absolute(), options.test, options.target, seed, Path(folder))
    return None


if __name__ == "__main__":
    main()
