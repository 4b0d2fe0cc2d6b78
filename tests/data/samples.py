"""Small, seeded data of every form."""

import numpy as np
import pandas as pd
from PIL import Image

import nasdsl
from nasdsl.data.dataset import load_dataset
from nasdsl.ir.data import DataSettings


def load(given=None, *, folds=None, seed=0, scratch=None, **settings):
    for option in {"time", "group"} & settings.keys():
        names = settings[option]
        settings[option] = (names,) if isinstance(names, str) else names or ()
    return load_dataset(DataSettings(**settings), given, folds=folds, seed=seed, scratch=scratch)


def load_as(given, options="", model="flatten", **arguments):
    """With the options of a `data` statement, as a spec has them."""
    data = nasdsl.parse(f'data "given" {options}\nmodel {{ {model} }}').data
    return load_dataset(data, given, **{"folds": None, "seed": 0, "scratch": None} | arguments)


def kinds(dataset):
    return {column.name: column.kind for column in dataset.preprocessors[0].columns}


def houses(rows=120):
    """A date, a category, numbers with a gap, a flag, and two possible targets."""
    random = np.random.default_rng(0)
    area = random.uniform(30, 2000, rows).round(1)
    table = pd.DataFrame(
        {
            "sold": pd.Timestamp("2021-01-01") + pd.to_timedelta(random.permutation(rows) * 9, "D"),
            "city": random.choice(["Zürich", "Bern", "St. Gallen"], rows),
            "floor area": area,
            "rooms": random.integers(1, 7, rows),
            "garden": random.random(rows) < 0.5,
            "price": (area * 40 + random.normal(0, 4000, rows) + 20_000).round(2),
            "kind": random.choice(["flat", "house", "villa"], rows),
        }
    )
    table.loc[7, "floor area"] = np.nan
    return table


def sales(days=80, shops=("north", "south")):
    """`units` is 1000 times the shop's number, plus the day's."""
    rows = [
        (pd.Timestamp("2024-01-01") + pd.Timedelta(days=day), shop, 1000.0 * number + day)
        for day in range(days)
        for number, shop in enumerate(shops)
    ]
    return pd.DataFrame(rows, columns=["day", "shop", "units"]).sample(frac=1, random_state=0)


def reviews(rows=100):
    random = np.random.default_rng(0)
    moods = random.choice(["good", "bad"], rows)
    filler = ["the", "film", "was", "plot", "and", "very", "music", "cast"]
    texts = [" ".join([*random.choice(filler, 6), f"{mood}!"]) for mood in moods]
    return pd.DataFrame({"review": texts, "mood": moods})


def write_images(folder, each=6, shift=0):
    """Dark and light images of several sizes, modes and formats."""
    ways = [("RGB", "jpg"), ("L", "png"), ("RGBA", "png"), ("P", "gif"), ("CMYK", "JPEG")]
    for label, shade in (("dark", 30 + shift), ("light", 220 + shift)):
        (folder / label).mkdir(parents=True)
        for number in range(each):
            mode, suffix = ways[number % len(ways)]
            image = Image.new("RGB", (10 + number, 12), (shade + number,) * 3).convert(mode)
            image.save(folder / label / f"{number}.{suffix}")
    return folder


def discs(count=60, side=16):
    """Noisy pictures with a bright disc and a dim bar, and the class of each pixel: 0, 1 or 2."""
    random, (y, x) = np.random.default_rng(0), np.ogrid[:side, :side]
    masks = np.zeros((count, side, side), np.uint8)
    for mask in masks:
        row, column, bar = random.integers(3, side - 3, 3)
        mask[bar : bar + 2] = 2
        mask[(y - row) ** 2 + (x - column) ** 2 < 10] = 1
    return np.uint8(np.array([20, 220, 120])[masks] + random.integers(0, 30, masks.shape)), masks


def listings(folder, rows=90):
    """The price follows from the photo's shade, a word in the title, and the area."""
    random = np.random.default_rng(0)
    shades, is_new, area = (random.integers(most, size=rows) for most in (200, 2, 100))
    (folder / "photos").mkdir()
    for row, shade in enumerate(shades):
        Image.new("RGB", (9, 8), (int(shade), row, 0)).save(folder / "photos" / f"{row}.png")
    rooms = random.choice(["flat", "house", "loft", "barn"], rows)
    table = pd.DataFrame(
        {
            "photo": [f"photos/{row}.png" for row in range(rows)],
            "Title": [
                f"a {'new' if new else 'ruined'} {x}" for new, x in zip(is_new, rooms, strict=True)
            ],
            "area": area,
            "price": shades / 2 + 100 * is_new + area + 0.5,
        }
    )
    table.to_csv(folder / "listings.csv", index=False)
    return table
