"""Random specs that follow the grammar, and mangled ones that do not."""

import re

FAMILIES = {
    "vector": ["shape=6 classes=3", "shape=5 outputs=1"],
    "image": ["shape=9x8x2 classes=3", "shape=5x5x4 classes=2", "shape=4x5x4x2 outputs=2"],
    "sequence": ["shape=8x4 classes=3", "shape=5x2 outputs=1"],
    "tokens": ["shape=6 vocab=12 classes=2"],
}
WEIGHTS = {
    "bias": ["false"],
    "norm": ["batch", "layer", "none"],
    "activation": ["tanh", "prelu", "none"],
    "dropout": ["0", "0.2"],
    "l2": ["0", "0.1"],
}
WINDOW = {"kernel": "123", "stride": "12", "padding": ["same", "valid"], "dilation": "12"}
POOL = {"size": "23", "stride": "12", "padding": ["same", "valid"]}
RECURRENT = {"bidirectional": ["true", "false"], "sequences": ["auto", "true", "false"]}
ANYWHERE = {
    "dense": WEIGHTS,
    "batchnorm": {},
    "layernorm": {},
    "identity": {},
    "noise": {"stddev": ["0", "0.1"]},
    "activation": {"function": ["prelu", "gelu"]},
}
SPATIAL = {
    "conv": WEIGHTS | WINDOW | {"groups": "12", "transpose": ["true", "false"]},
    "sepconv": WINDOW,
    "depthwise": WINDOW,
    "maxpool": POOL,
    "avgpool": POOL,
    "globalpool": {"mode": ["avg", "max"]},
    "upsample": {"size": "12"},
    "pad": {"size": "01"},
}
STEPS = {
    "lstm": RECURRENT,
    "gru": RECURRENT,
    "attention": {"heads": "12"},
    "transformer": {"heads": "12", "prenorm": ["true", "false"]},
}
NEED_UNITS = ("dense", "conv", "sepconv", "lstm", "gru")
MERGES = ["concat", "add", "multiply"]


class Writer:
    """`decisions` is about how many a spec gets."""

    def __init__(self, rng, decisions=5):
        self.rng, self.decisions = rng, decisions
        self.family = rng.choice(list(FAMILIES))
        self.layers = ANYWHERE | ({} if self.family == "vector" else SPATIAL)
        self.layers |= STEPS if self.family in ("sequence", "tokens") else {}
        self.rewires = self.chance(0.25)
        self.widths, self.words, self.named, self.facts = ["w"], ["op"], [], []
        self.serial = 0

    def chance(self, share):
        return self.rng.random() > 1 - share

    def decides(self, share=0.5):
        if self.decisions > 0 and self.chance(share):
            self.decisions -= 1
            return True
        return False

    def pick(self, *choices):
        return self.rng.choice(choices)

    def one_or_more(self, values):
        values = list(values)
        if len(values) > 1 and self.decides(0.4):
            return "|".join(self.rng.sample(values, 2))
        return self.rng.choice(values)

    def width(self):
        name = self.rng.choice(self.widths)
        if self.decides():
            return self.pick("2|4", "2..3", "2:6:2", "2:8:x2", f"{name}|6", f"2..{name}", "2:3")
        earlier = self.rng.choice(self.facts or ["4"])
        return self.pick(
            *("2", "4", "4", name, name, f"({name} * 2)", "input.units", f"max({earlier})"),
            *(f"({name} if kind == a else 2)", "sizes[0]", "sizes[1]", "(1 + input.size)"),
        )

    def condition(self):
        name = self.rng.choice(self.widths)
        return self.pick("kind == a", "kind != b", f"{name} > 2", "input.size > 3", "op == zero")

    def body(self, depth, most=3, exclusive=False):
        outer = list(self.widths), list(self.named)
        count = self.rng.randint(1 + exclusive, most)
        lines = [self.use(depth) if exclusive else self.statement(depth) for _ in range(count)]
        self.widths, self.named = outer
        return "{\n" + "\n".join(lines) + "\n}"

    def statement(self, depth):
        if depth and self.chance(0.12):
            otherwise = f" else {self.body(depth - 1, 2)}" if self.chance(0.5) else ""
            return f"if {self.condition()} {self.body(depth - 1, 2)}{otherwise}"
        if self.chance(0.1):
            self.serial += 1
            name, value = f"v{self.serial}", self.width()
            self.widths.append(name)
            return f"let {name} = {value}\n{self.use(depth)}"
        return self.use(depth)

    def use(self, depth):
        self.serial += 1
        name, is_top = f"s{self.serial}", depth == 2
        count = self.pick("?", "[1..2]", "[0|2]") if self.decides(0.25) else ""
        count = count or (self.pick("[2]", "[n]") if self.chance(0.12) else "")
        options, body = [f"name={name}"], ""
        if self.rewires and self.chance(0.4):
            sources = ["input", *self.named]
            joined = f"[{self.rng.choice(sources)}, {self.rng.choice(sources)}]"
            options.append(f"from={self.one_or_more([*sources, joined])}")
        if depth and self.chance(0.35):
            word = self.pick("stack", "oneof", "residual", "parallel")
            body = self.body(depth - 1, 2, exclusive=word in ("oneof", "parallel"))
            if word == "parallel":
                options.append(f"merge={self.one_or_more(MERGES)}")
            if word == "residual":
                options.append(f"mismatch={self.one_or_more(['project', 'omit'])}")
                options += ["shortcut=skip"] * self.chance(0.3)
        elif self.chance(0.2):
            word = self.rng.choice(self.words)
            options += [f"width={self.width()}"] * (word == "cell")
        else:
            favourites = [word for word in (*NEED_UNITS, *STEPS) if word in self.layers]
            word = self.pick(*self.layers, *favourites)
            options += [f"units={self.width()}"] * (word in NEED_UNITS)
            options += [
                f"{key}={self.one_or_more(values)}"
                for key, values in self.layers[word].items()
                if self.chance(0.25)
            ]
            self.facts += [f"{name}.units"] * (is_top and word in NEED_UNITS)
        self.named.append(name)
        return f"{word}{count} {' '.join(options)} {body}"

    def require(self):
        fact = self.rng.choice(self.facts or ["w"])
        return self.pick(
            *(f"params <= {self.rng.randint(50, 1500)}", "flops >= 400", "w * n != 4"),
            *(f"max({fact}) <= w or kind == a", f"nonincreasing({fact}, 3)"),
            *(f"not (sum({fact}) > 5 and params > 300)", "train.batch > 8 or w == 2"),
        )

    def spec(self):
        cell = self.body(1, 2)
        self.words.append("cell")
        start = f"embedding {self.width()} positions={self.one_or_more(['auto', 'none'])}"
        model = self.body(2, 4)[1:]
        lines = [
            f"data {self.rng.choice(FAMILIES[self.family])}",
            "let w = 2|4; let n = 1..2; let kind = a|b; let sizes = [2|3, w]",
            f"let op = zero|{self.pick('identity', 'layernorm', 'skip')}",
            "block skip(units=3, stride=1) { dense units=units }",
            f"block cell(width) {{ dense? units=width\n{cell[1:]}",
            f"model {{\n{start if self.family == 'tokens' else ''}{model}",
            f"train optimizer={self.one_or_more(['adam', 'sgd'])} momentum=0|0.9"
            f" batch={self.one_or_more(['8', '16', '(8 * w)'])}",
            *(f"require {self.require()}" for _ in range(self.pick(0, 0, 1, 2))),
        ]
        return "\n".join(lines) + "\n"


def random_spec(rng, decisions=5):
    return Writer(rng, decisions).spec()


PUNCTUATION = [*"{}[]()|=?,:;.\"#\n-^*/%<\\'é\t", "..", "=="]
SCRAPS = [
    *("let", "block", "if", "else", "require", "import", "model", "train", "data"),
    *("output", "input", "from", "name", "index", "count", "merge", "shortcut", "params", "not"),
    *("0", "-1", "0.5", "1e18", "3x3", "0x0", "10min", "true", "[]", "[1, 2]", "[w|n]", '""'),
    *("w", "op", "cell", "kind", "sizes", "classes", "input.units", "s1.units", "s1.0", "x2"),
    *("len(sizes)", "min()", "(1 / 0)", "(w - 2)", "(w / 3)", "0.0:0.5", "1:9:log", "softmax"),
    *("dense", "lstm", "embedding", "reshape", "stack", "oneof", "search", "maximize", "resnet"),
]


def mangled(text, rng):
    """A few tokens dropped, added, swapped or replaced."""
    tokens = re.findall(r"[\w.]+|\s+|.", text)
    for _ in range(rng.choice([1, 1, 1, 2, 4])):
        words = [n for n, token in enumerate(tokens) if token[:1].isalnum()]
        if rng.random() < 0.75:
            tokens[rng.choice(words)] = rng.choice([rng.choice(SCRAPS), tokens[rng.choice(words)]])
        else:
            place, scrap = rng.randrange(len(tokens)), rng.choice(PUNCTUATION + SCRAPS)
            tokens[place] = rng.choice(["", scrap, f"{tokens[place]} {scrap}"])
    return "".join(tokens)
