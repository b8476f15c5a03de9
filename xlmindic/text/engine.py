"""Run steps on strings. Importing this module loads numba."""

import codecs
from collections.abc import Callable, Sequence

import numba

from xlmindic.text import kernel
from xlmindic.text.program import assemble
from xlmindic.text.steps import Step

# Blocks of this many characters stay in the processor's cache.
_BLOCK = 16_384


def compile_steps(steps: Sequence[Step]) -> Callable[[str], str]:
    program = assemble(steps)
    # Calling the compiled overload skips numba's dispatch, which takes longer than a line of text does.
    run = kernel.run.compile((numba.typeof(b""), numba.typeof(program)))
    encode, decode = codecs.utf_32_le_encode, codecs.utf_32_le_decode

    def convert_block(text: str) -> str:
        return decode(run(encode(text, "surrogatepass")[0], program), "surrogatepass", True)[0]

    def convert(text: str) -> str:
        if len(text) <= _BLOCK:
            return convert_block(text)
        blocks, start = [], 0
        while (end := text.find(" ", start + _BLOCK)) >= 0:
            blocks.append(convert_block(text[start:end]))
            start = end
        return "".join([*blocks, convert_block(text[start:])])

    return convert
