"""The commands, their flags and their help."""

from __future__ import annotations

import argparse
import os
import signal
import sys
import textwrap
from importlib import import_module
from typing import Any, NoReturn

from progcache import __version__, limits, settings
from progcache.cli.terminal import BAD_USAGE, say
from progcache.system.files import roots_own_caches

_EPILOG = """\
examples:
  progcache measure ./app    see whether the cache helps a program
  progcache run ./app        run any OpenCL program with the cache on
  progcache stats            see how often the cache has served a build
  progcache explain          see why something was compiled again

exit status: 0 done; 1 failed, or found a problem; 2 bad usage or setting;
130 interrupted. `run` exits as its program does, or with 3 if --require-hits
saw a compile or could not see the builds.

settings (in config.toml, in lower case and without PROGCACHE_):
""" + "\n".join(f"  {each.variable:27}{each.meaning}" for each in settings.TABLE)


class _Parser(argparse.ArgumentParser):
    def error(self, message: str) -> NoReturn:
        self.print_usage(sys.stderr)
        say(message, f"{self.prog}: error: ")  # which wraps it for a terminal
        raise SystemExit(BAD_USAGE)


class _KeepingLines(argparse.HelpFormatter):
    """Keeps the epilog's lines apart, and wraps each that is wider than the terminal."""

    def _fill_text(self, text: str, width: int, indent: str) -> str:
        lines = text.splitlines()
        return "\n".join(textwrap.fill(line, width, subsequent_indent=" " * 6) for line in lines)


def dispatch(words: list[str]) -> int:
    """Runs the command that the words name. Only that command's module is imported."""
    if words[:1] == ["help"]:
        words = [*words[1:], "--help"]
    arguments = parser().parse_args(words)
    without_keys = settings.load_valid(trusted_keys=())  # a key may be in a pipe, good for one read
    for warning in settings.new_warnings(without_keys):
        say(warning)
    signal.signal(signal.SIGTERM, _terminate)
    os.environ.update(roots_own_caches())
    module, _, function = arguments.handler.partition(":")
    status: int = getattr(import_module(f"progcache.cli.{module}"), function)(arguments)
    return status


def _terminate(number: int, _: object) -> None:
    """Turns SIGTERM into an exception, so that unfinished files and child processes are removed."""
    raise SystemExit(128 + number)


def parser() -> argparse.ArgumentParser:
    top = _Parser(
        prog="progcache",
        description="A persistent cache of compiled OpenCL programs.",
        epilog=_EPILOG,
        formatter_class=_KeepingLines,
        allow_abbrev=False,
    )
    top.add_argument("--version", action="version", version=f"progcache {__version__}")
    commands = top.add_subparsers(title="commands", metavar="COMMAND", required=True)

    run = _command(commands, "run", "", "run any command with the cache on", "--wait ./app")
    run.usage = "progcache run [options] COMMAND [args ...]"
    run.description = "Run any command, a script.py or -m module, with the cache on."
    _flag(run, "--wait", "after the command, wait until entries are stored and uploaded")
    _flag(run, "--require-hits", "exit with 3 if a program was compiled, or may have been")
    _flag(run, "--summary", "end with a line that counts hits and compiles")
    _users_command(run)
    _switches(commands)
    measure = _command(
        commands, "measure", "measure:measure", "time a command with and without the cache", "./app"
    )
    measure.usage = "progcache measure [options] COMMAND [args ...]"
    measure.add_argument(
        "--rounds",
        type=int,
        default=limits.MEASURED_ROUNDS,
        metavar="N",
        help="how often to time each case; a round runs the command 5 times (default: %(default)s)",
    )
    measure.add_argument(
        "-m", dest="module", nargs=argparse.REMAINDER, help="a Python module, and its arguments"
    )
    _users_command(measure)
    wait = _command(
        commands,
        "wait",
        "wait:wait",
        "wait until entries are stored and uploaded",
        "--timeout 2min",
    )
    wait.add_argument(
        "--timeout", metavar="TIME", help="give up after TIME, like 90 or 2min (default: never)"
    )

    _command(commands, "config", "config:config", "show each setting and its origin", "--json")
    stats = _command(
        commands, "stats", "contents:stats", "show each application's hits and misses", "silx"
    )
    _pattern(stats)
    _flag(stats, "--reset", "set the counters to zero first")

    listing = _command(
        commands, "list", "listing:entries", "list the stored entries", "'silx/*' --sort size"
    )
    _listing_flags(listing)
    listing.add_argument("--bundle", metavar="FILE", help="list this bundle, and not the store")

    show = _command(commands, "show", "contents:show", "show one entry in full", "3fa9c01")
    show.add_argument("key", metavar="KEY", help="the entry's key, or its start as `list` shows it")

    explain = _command(
        commands, "explain", "explain:explain", "say why programs were compiled", "imgproc/blur"
    )
    _pattern(explain)

    purge = _command(
        commands,
        "purge",
        "upkeep:purge",
        "remove all entries, or those selected",
        "--older-than 30d",
    )
    _purge_flags(purge)
    _flag(purge, "--stale", "only entries made by another version of an installed driver")

    verify = _command(commands, "verify", "upkeep:verify", "check the store for damage", "--repair")
    _flag(verify, "--repair", "remove what is damaged")

    warm = _command(commands, "warm", "warm:warm", "compile known programs in advance", "--jobs 8")
    _pattern(warm)
    warm.add_argument(
        "--jobs",
        type=int,
        metavar="N",
        help=f"processes (default: cores, up to {limits.PARALLEL_BUILDS})",
    )
    warm.add_argument(
        "--timeout",
        default=f"{limits.WARM_SECONDS:.0f}",
        metavar="S",
        help="seconds allowed for each program (default: %(default)s)",
    )
    warm.add_argument(
        "--registry", metavar="MODULE:NAME", help="also build this Registry's sources"
    )

    export = _command(
        commands, "export", "sharing:export", "write or extend a bundle file", "app.bundle 'app/*'"
    )
    export.add_argument("file", metavar="FILE")
    _pattern(export)
    _flag(export, "--recipes", "include the sources, so that `warm` can build for other devices")

    merge = _command(
        commands, "import", "sharing:merge", "copy bundles into the local store", "app.bundle"
    )
    merge.add_argument("files", metavar="FILE", nargs="+")

    _remote(_command(commands, "remote", "", "manage the shared store", "init"))
    keygen = _command(commands, "keygen", "sharing:keygen", "make a signing key pair", "ci.key")
    keygen.add_argument(
        "file", metavar="FILE", help="the private key's file; the public key goes to FILE.pub"
    )
    devices = _command(commands, "devices", "devices:devices", "describe each OpenCL device", "")
    _flag(
        devices, "--fingerprint", "print one word for the devices and drivers, to name a CI cache"
    )
    _command(commands, "doctor", "doctor:doctor", "check that the cache works here", "--json")
    commands.add_parser("help", help="show this help, or a command's").add_argument(
        "words", nargs="*", metavar="COMMAND", help="the command whose help to show"
    )
    return top


def _switches(commands: Any) -> None:
    summary = "cache all pyopencl builds in this Python, or all builds on this machine"
    enable = _command(commands, "enable", "switch:enable", summary, "--system")
    _flag(enable, "--system", "cache every program of every user; needs root")
    disable = _command(commands, "disable", "switch:disable", "undo `enable`", "--system")
    _flag(disable, "--system", "undo `enable --system`; needs root")
    env = _command(commands, "env", "shell:env", "print shell lines that turn the cache on", "")
    env.epilog = 'example: eval "$(progcache env)"'
    env.add_argument(
        "--shell",
        choices=("sh", "bash", "zsh", "csh", "tcsh", "fish"),
        type=lambda shell: os.path.basename(shell).lower(),
        default="sh",
        help="the shell that will read the lines (default: sh, which also suits bash and zsh)",
    )
    _flag(env, "--unset", "print the lines that undo `env`")


def _remote(remote: argparse.ArgumentParser) -> None:
    commands = remote.add_subparsers(title="commands", metavar="COMMAND", required=True)
    _command(commands, "init", "sharing:remote_init", "set up or upgrade the shared store", "")
    _pattern(
        _command(commands, "push", "sharing:remote_push", "upload the local entries", "'app/*'")
    )
    _listing_flags(
        _command(commands, "list", "sharing:remote_list", "list the shared entries", "'app/*'")
    )
    _command(commands, "stats", "sharing:remote_stats", "show the shared store's size", "--json")
    purge = _command(commands, "purge", "sharing:remote_purge", "remove entries", "--max-size 20GB")
    _purge_flags(purge)
    purge.add_argument(
        "--max-size", metavar="SIZE", help="remove the least recently used entries down to SIZE"
    )
    _flag(purge, "--all", "remove every entry, for everyone who shares the store")


def _command(
    commands: Any, name: str, handler: str, summary: str, example: str
) -> argparse.ArgumentParser:
    command: argparse.ArgumentParser = commands.add_parser(
        name, help=summary, description=summary[0].upper() + summary[1:] + ".", allow_abbrev=False
    )
    command.epilog = f"example: {command.prog} {example}"
    if handler:
        command.set_defaults(handler=handler)
        _flag(command, "--json", "print JSON")
    return command


def _flag(command: argparse.ArgumentParser, name: str, meaning: str) -> None:
    command.add_argument(name, action="store_true", help=meaning)


def _users_command(command: argparse.ArgumentParser) -> None:
    command.add_argument(
        "words", nargs=argparse.REMAINDER, metavar="COMMAND", help="a command, or a Python script"
    )


def _pattern(command: argparse.ArgumentParser) -> None:
    command.add_argument("pattern", nargs="?", default="*", help="a glob over module/name")


def _listing_flags(listing: argparse.ArgumentParser) -> None:
    _pattern(listing)
    listing.add_argument(
        "--sort",
        choices=("name", "size", "use", "hits", "compile-time"),
        type=str.lower,
        default="name",
        metavar="ORDER",
        help="name (the default), size, hits, compile-time, or use: the most recently used first",
    )


def _purge_flags(purge: argparse.ArgumentParser) -> None:
    _pattern(purge)
    purge.add_argument("--older-than", metavar="AGE", help="only entries unused for AGE, like 30d")
    _flag(purge, "--dry-run", "only say what would be removed")
