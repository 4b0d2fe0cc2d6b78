"""The layers of a starter spec."""

from nasdsl.data.portable.wording import spec_names
from nasdsl.scaffold.survey import FEW_IMAGES, MEDIUM, POOLED_BY, Survey

TABLE = """\
  # Numbers are cut into quantile pieces, and each column gets a small embedding.
  encode bins=24|48 units=4|8
  # The L1 penalty lets the network ignore columns that tell it nothing.
  dense name=first units=64|128 activation=silu|relu l1={l1}
  dense[1..2] name=hidden units=first.units activation=first.activation"""
FORECAST = """\
  # A network beside a linear path, which can follow a trend beyond the training data.
  parallel name=paths {
    stack name=deep {
      dense name=rows units=4|8 activation=silu
      flatten
      dense[1..2] name=hidden units=128|256 activation=silu
    }
    flatten
  }"""
VECTORS = """\
  # One to three hidden layers, each with its own width; they share one dropout rate.
  let drop = 0|0.1|0.2|0.4
  dense[1..3] name=hidden units=32:{widest}:x2 dropout=drop"""
IMAGES = """\
  # Each stage halves the picture and doubles the filters. Fewer filters are no quicker.
  let width = {widths}
  conv[1..2] name=stem units=width padding=same norm=batch bias=false
  stack[{stages}] name=stage index=depth {{
    maxpool
    conv[2..3] units=(width * 2 ^ (depth + 1)) padding=same norm=batch bias=false
  }}
  globalpool"""
AUGMENTATION = """\
  # Small random changes to each image reduce overfitting.{advice}
  augment {changes}
"""
SEQUENCES = """\
  # Three ways to read a sequence: patterns wherever they lie, step by step, or by position.
  oneof name=reader {{
    stack name=patterns {{
      let width = 16|32|64
      conv name=stem units=width kernel=5|9 padding=same norm=batch bias=false
      stack[0..{halvings}] name=stage {{
        maxpool
        conv units=width kernel=5 padding=same norm=batch bias=false
      }}
      globalpool
    }}
    gru units=16:64:x2
    stack name=positions {{ conv? units=16|32 padding=same; flatten; dense? units=32:128:x2 }}
  }}"""
VOLUMES = """\
  conv[1..2] units=8:32:x2 padding=same
  globalpool
  dense? units=32:128:x2"""
TOKENS = """\
  # Word vectors, with or without a look at each word's neighbours.
  embedding units=32:128:x2
  conv? units=64|128 padding=same
  globalpool mode=avg|max
  dropout rate=0:0.5:0.1"""
PRETRAINED = """\
  # A frozen model reads each example once. Only the layers after it are searched.
  pretrained "{model}"
  dense units=256|512
  dropout rate=0.1:0.5:0.1"""
PRETRAINED_BRANCH = """\
  pretrained "{model}" from={source}
  dense name={name} units=32|128 dropout=0.2"""
PICTURE_BRANCH = """\
  conv[3] from={source} index=depth units=(16 * 2 ^ depth) stride=2 padding=same norm=batch
  globalpool name={name}"""
ROW_BRANCH = """\
  encode from=input bins=24 units=4
  dense name=columns units=64|128 activation=silu"""
U_NET = """\
  # A U-Net: down to see the whole, and up again beside the detail of each level.
  let width = 8:24:8
  block level(units) { conv[1..2] units=units padding=same norm=batch bias=false }
  level width name=fine
  maxpool
  level (2 * width) name=coarse
  maxpool
  level (4 * width)
  deconv (2 * width) kernel=2 stride=2 name=half
  level (2 * width) from=[coarse, half]
  deconv width kernel=2 stride=2 name=full
  level width from=[fine, full]"""
WIDE_VIEW = """\
  # Each layer looks twice as far, and keeps the picture's size.
  conv[3..5] index=depth units=16|32 dilation=(2 ^ depth) padding=same norm=batch bias=false"""
AUTOENCODER = """\
  # All passes through the narrow middle. A wider one copies better, odd examples too.
  flatten
  dense[1..2] name=encoder units=32:256:x2 activation=silu
  dense name=middle units={middle} activation=none
  dense[1..2] name=decoder units=32:256:x2 activation=silu"""


def layers_for(found: Survey) -> str:
    shape = found.signature.shape
    if found.is_autoencoder:
        return AUTOENCODER.format(middle=min(32, max(1, found.size // 3)))
    if axes := found.signature.answer_axes:
        return WIDE_VIEW if any(side % POOLED_BY for side in axes) else U_NET
    if found.is_table and len(found.encoders) + found.has_row > 1:
        return _branches(found)
    for model in filter(None, found.encoders.values()):
        return PRETRAINED.format(model=model)
    if found.signature.vocab:
        return TOKENS
    if found.is_image:
        stages = min(4, max(1, min(shape[:2]).bit_length() - 3))
        widths = "32:128:32" if found.has_accelerator else "16:64:8"
        return _augmentation(found) + IMAGES.format(stages=stages, widths=widths)
    if found.settings.window:
        return FORECAST
    if found.has_columns:
        return TABLE.format(l1=around(0.6 / found.count, 8))
    if len(shape) == 1:
        return VECTORS.format(widest=256 if found.count < MEDIUM else 512)
    if len(shape) == 2:
        return SEQUENCES.format(halvings=min(4, max(1, shape[0].bit_length() - 4)))
    return VOLUMES


def _branches(found: Survey) -> str:
    lines, names = ["  # Each input has a branch of its own."], list[str]()
    for column, model in found.encoders.items():
        names.append(f"{'look' if column in found.settings.image else 'words'}_{len(names) + 1}")
        branch = PRETRAINED_BRANCH if model else PICTURE_BRANCH
        lines.append(branch.format(model=model, source=spec_names([column]), name=names[-1]))
    if found.has_row:
        lines, names = [*lines, ROW_BRANCH], [*names, "columns"]
    return "\n".join([*lines, f"  dense from=[{', '.join(names)}] name=joined units=64|128"])


def _augmentation(found: Survey) -> str:
    """It pays only over many epochs, which a large set does not get on a CPU."""
    *sides, channels = found.signature.shape
    has_few_epochs = found.count >= FEW_IMAGES and not found.has_accelerator
    if has_few_epochs or min(sides) < 16 or not found.signature.kind.has_labels:
        return ""
    if channels != 3 or not found.allows_flip:  # Grey images may be writing.
        return AUGMENTATION.format(advice="", changes="shift=0.1")
    advice = (
        "\n  # Mirrored images resemble their own class. Remove `flip` if left and right matter."
    )
    return AUGMENTATION.format(advice=advice, changes="flip=horizontal shift=0.1")


def around(penalty: float, factor: float) -> str:
    """A range for it. More rows need less of one."""
    ends = (
        f"{end:.0e}".replace("e-0", "e-").replace("e+00", "")
        for end in (penalty / factor, penalty * factor)
    )
    return f"{':'.join(ends)}:log"
