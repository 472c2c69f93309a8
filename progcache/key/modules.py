"""Whether a SPIR or SPIR-V module has inline assembly that may read a file."""

from itertools import product

from progcache.model import reasons
from progcache.model.errors import Uncacheable

_DIRECTIVES = (b".inc", b".irp", b".mac")  # .include and .incbin, and those that can spell them


def refuse_assembler_includes(module: bytes) -> None:
    if b"SPV_INTEL_inline_assembly" in module:
        found = any(directive in module.lower() for directive in _DIRECTIVES)
    else:
        found = not module.startswith(b"\3\2#\7") and any(in_bitcode(module, _spellings()))
    if found:
        raise Uncacheable(reasons.COMPUTED_INCLUDE, "inline assembly may read a file")


def in_bitcode(module: bytes, texts: list[bytes]) -> list[bool]:
    """Whether each text is there. LLVM writes one at any bit offset, in units of six bits."""
    whole = int.from_bytes(module, "little")
    shifted = [(whole >> bit).to_bytes(len(module), "little") for bit in range(8)]

    def is_there(text: bytes) -> bool:
        units = [unit for byte in text for unit in (0x20 | byte & 0x1F, byte >> 5)]
        bits = sum(unit << 6 * place for place, unit in enumerate(units))
        pattern = bits.to_bytes(len(units), "little")[: 6 * len(units) // 8]
        return any(pattern in each for each in shifted)

    return list(map(is_there, texts))


def _spellings() -> list[bytes]:
    """The assembler takes a directive in any case."""
    cases = (zip(directive, directive.upper(), strict=True) for directive in _DIRECTIVES)
    return list({bytes(spelling) for letters in cases for spelling in product(*letters)})
