"""Small random models of sequences and of images."""

from functools import partial

from tests.fuzz import blocks, images
from tests.fuzz.attention import attention
from tests.fuzz.operations import Dice

ANYWHERE = [blocks.activation, blocks.activation, blocks.softmax, blocks.layer_norm]
OF_SEQUENCES = [*ANYWHERE, blocks.rms_norm, blocks.mlp, blocks.linear]
OF_IMAGES = [images.convolution, images.convolution, images.pooling, images.resize]
_MOST_COLUMNS = 12


def _keeping_shape(dice, mask, x):
    if x.ndim == 4:
        return dice.pick(*ANYWHERE, images.group_norm, images.group_norm)(dice, x)
    with_mask = [partial(block, mask=mask) for block in (*[attention] * 4, blocks.masked)]
    y = dice.pick(*OF_SEQUENCES, *with_mask)(dice, x)
    return dice.pick(y, y, x + y)


def _block(dice, mask, x):
    if x.ndim == 4 and x.shape[3] <= _MOST_COLUMNS and dice.number(0, 2):
        y = dice.pick(*OF_IMAGES)(dice, x)
        return blocks.activation(dice, y) if dice.number(0, 2) == 0 else y
    if dice.number(0, 7):
        return _keeping_shape(dice, mask, x)
    seed = dice.number(0, 2**30)  # JAX may trace a body twice
    return blocks.controlled(dice, x, mask, lambda y: _keeping_shape(Dice(seed), mask, y))


def model(seed):
    """A function of a sequence or an image, and of a mask over its first two axes."""

    def function(x, mask):
        dice = Dice(seed)
        values = [blocks.quantized(dice, x) if dice.number(0, 5) == 0 else x]
        for _ in range(dice.number(1, 3)):
            values.append(_block(dice, mask, values[-1]))
        # A second result makes a value shared, or tries what only exact operands can.
        seconds = lambda: [], lambda: [dice.pick(*values)], lambda: [blocks.argmax(dice, values[0])]
        return values[-1], *dice.pick(*seconds)()

    return function
