"""Parses build options into what the header scan needs and what goes into the key.

A build is cached only if every option is known: an unknown one might make the compiler read a file.
"""

import re
from functools import lru_cache
from typing import NamedTuple

from progcache.unpatched import os
from progcache.values import reasons
from progcache.values.text import readable
from progcache.values.verdict import Uncacheable

_TOKEN = rb"""(?s)(?:"[^"]*"|'[^']*'|\\.|\S)+"""
_DIRECTORY_FLAGS = (b"-I", b"-isystem", b"-iquote", b"-idirafter", b"/I")
_FILE_FLAGS = (b"-include", b"-imacros")
_FLAGS = (*_DIRECTORY_FLAGS, *_FILE_FLAGS, b"-D")
# An option with one of these prefixes reads no file, if the rest has only characters in _PLAIN.
_FAMILIES = (
    *(b"-cl-", b"-spir-std="),  # standard options, and vendors' such as -cl-nv- and -cl-intel-
    *(b"-U", b"-W", b"-O", b"-ze-", b"-auto-prefetch-level="),
    *(b"-fno-", b"-mno-", b"-fbin-", b"-ffp-", b"-fdenormal-fp-math", b"-fdiagnostics-"),
    *(b"-ferror-limit=", b"-mcpu=", b"-march=", b"-mtune=", b"-mcode-object-version="),
)
_WHOLE = frozenset(
    b"-w -create-library -enable-link-options -g -g0 -g1 -g2 -g3 -gline-tables-only -profiling "
    b"-ffast-math -ffinite-math-only -funsafe-math-optimizations -funroll-loops -fvectorize "
    b"-fslp-vectorize -finline-functions -fstrict-aliasing -fwrapv -fsigned-char -funsigned-char "
    b"-pedantic -pedantic-errors -legacy -mcumode -mwavefrontsize64 -munsafe-fp-atomics -U -x "
    b"-xspir -xcl -xclc++".split()
)
_LANGUAGES = (b"spir", b"cl", b"clc++")  # the values allowed after -x
_PLAIN = b"abcdefghijklmnopqrstuvwxyzABCDEFGHIJKLMNOPQRSTUVWXYZ0123456789_+-=."
_QUOTING = b"\"'\\"


class ParsedOptions(NamedTuple):
    portable: str  # the options as the key has them: without the paths of include directories
    directories: tuple[bytes, ...]
    forced: tuple[bytes, ...]  # names of files to include before the source
    defines: bytes  # the -D options as #define lines
    other_defines: bytes  # other readings of the -D options, as drivers remove different quotes


@lru_cache(maxsize=128)
def parse(options: bytes, from_variables: bytes = b"") -> ParsedOptions:
    ours, theirs = _parse(options), _parse(from_variables, ", which a variable adds,")
    return ParsedOptions(
        ours.portable,
        ours.directories + theirs.directories,
        ours.forced + theirs.forced,
        ours.defines + theirs.defines,
        ours.other_defines + theirs.other_defines,
    )


def _parse(options: bytes, origin: str = "") -> ParsedOptions:
    portable: list[bytes] = []
    directories: list[bytes] = []
    forced: list[bytes] = []
    defines: list[bytes] = []
    other_defines: list[bytes] = []
    copied, before = 0, b""
    has_quoting = options.translate(None, _QUOTING) != options
    tokens = re.finditer(_TOKEN if has_quoting else rb"\S+", options)  # \S+ compiles faster
    for token in tokens:
        word = token[0].lstrip(_QUOTING)
        flag = next((flag for flag in _FLAGS if word.startswith(flag)), b"")
        value = word[len(flag) :]
        last = token
        if flag and not value and (following := next(tokens, None)):
            last, value = following, following[0]
        understood = _is_plain_value(flag, value) if flag else _is_harmless(token[0], before)
        if not understood or (flag != b"-D" and word != token[0]):
            shown = readable(options[token.start() : last.end()][:200])
            cause = f"option {shown}{origin} is not known to be harmless"
            raise Uncacheable(reasons.OPAQUE_OPTION, cause)
        before = b"" if flag else word
        if flag == b"-D":
            defines += _defines(value)
            for reading in {*_readings(value), value.replace(b'\\"', b'"')}:
                name, equals, body = reading.partition(b"=")
                other_defines.append(b"#define %s %s\n" % (name, body if equals else b"1"))
        elif flag in _FILE_FLAGS:
            forced += _readings(value)
        elif flag and value:
            directories += _readings(value)
            # Some drivers reject quotes, so whether the path had any stays in the key.
            portable += [options[copied : token.start()], flag, b'""' if b'"' in value else b""]
            copied = last.end()
    portable.append(options[copied:])
    return ParsedOptions(
        b"".join(portable).decode("utf-8", "surrogateescape"),
        tuple(directories),
        tuple(forced),
        b"".join(defines),
        b"".join(sorted(other_defines)),
    )


def _is_harmless(word: bytes, before: bytes) -> bool:
    """Judges a word that is not in _FLAGS. The word may be the value of the option `before`."""
    word = word[1:-1] if word[:1] == word[-1:] == b'"' else word
    if word.translate(None, _PLAIN):
        return False
    if before == b"-x":
        return word in _LANGUAGES
    if word.isdigit():  # as in -cl-nv-maxrregcount 32
        return before.startswith((b"-cl-", b"-ze-"))
    return word in _WHOLE or word.startswith(_FAMILIES) or (before == b"-U" and word[:1] != b"-")


def _is_plain_value(flag: bytes, value: bytes) -> bool:
    # A driver that splits at every blank would find an option inside these quotes.
    for part in (each.strip(_QUOTING) for each in value.split()[1:]):
        if part.startswith((b"@", b"/I")) or (part[:1] == b"-" and part.lstrip(b"-")[:1].isalpha()):
            return False
    # On Windows a backslash before a blank or quote may end the path, or (on Intel) be an escape.
    if os.sep == "\\" and flag != b"-D" and re.search(rb'\\[\s"]', value):
        return False
    # "-" and "@" begin another option. "=" and "$SYSROOT" begin a path in the compiler's sysroot.
    odd_starts = (b"-", b"@") if flag == b"-D" else (b"-", b"@", b"=", b"$SYSROOT")
    return not value.lstrip(_QUOTING).startswith(odd_starts) and b"\0" not in value


def _readings(path: bytes) -> list[bytes]:
    """Lists every way that a driver may read the path, since drivers remove different quotes."""
    if path.translate(None, _QUOTING) == path:
        return [path]
    unquoted = path.replace(b'"', b"")
    readings = [unquoted, path, unquoted.replace(b"'", b"")]
    if os.sep != "\\":
        readings.append(path.translate(None, _QUOTING))
    return list(dict.fromkeys(readings))


def _defines(value: bytes) -> list[bytes]:
    name, _, body = value.partition(b"=")
    if name.translate(None, _QUOTING) != name:  # as in -D "NAME=body"
        name, body = name.translate(None, _QUOTING), body.removesuffix(name[:1])
    bodies = {body.translate(None, b"'\\")}
    if body.startswith(b'"') and b"(" in body:  # may be a macro call once the quotes are gone
        bodies.add(body[1:-1].replace(b"\\", b""))
    if re.fullmatch(rb'"(<.*>|\w+|\\".*\\")"', body):
        if b"\\" in body:
            bodies.clear()
        bodies.add(body[1:-1].replace(b"\\", b""))
    return [b"#define %s %s\n" % (name, each) for each in sorted(bodies)]
