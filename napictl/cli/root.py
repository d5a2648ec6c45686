"""The top-level command, which finds the verb."""

import gc
import sys
from importlib import import_module
from types import ModuleType
from typing import TYPE_CHECKING

import click

from napictl import __version__
from napictl.core.errors import BadInput

if TYPE_CHECKING:
    from click.shell_completion import CompletionItem

VERBS = {
    "Inspect": {
        "show": "Queues, NAPIs, IRQs, CPUs and settings (the default)",
        "doctor": "What is wrong, and the command that fixes it",
        "top": "Live packet and interrupt rates",
        "presets": "What each preset sets, and when to pick it",
    },
    "Change": {
        "enable": "Give a server IRQ suspension, and check it",
        "set": "Set NAPI values, rings, RSS and more",
        "pin": "Give each queue a CPU",
        "app": "Show or set a program's epoll busy polling",
        "tune": "Try presets under your own load",
    },
    "Take back": {
        "undo": "Take back the last transaction",
        "confirm": "Keep a change made with --revert-after",
        "reset": "Return to the values from before napictl",
        "status": "The daemon, overrides and transactions",
    },
    "Profiles": {
        "check": "Validate profiles",
        "diff": "What differs from the profiles",
        "apply": "Put the profiles in force",
        "export": "Print the present state as a profile",
        "daemon": "Keep the profiles in force",
    },
    "Other": {
        "metrics": "Print settings and counters for Prometheus",
        "snapshot": "Record this host for --from and bug reports",
        "completion": "Print a shell's completion script",
    },
}
SUMMARIES = {verb: summary for group in VERBS.values() for verb, summary in group.items()}
_INTERNAL = ("expire",)
# A verb is `command` in the module of its name or, if it is listed here, VERB_command in this one.
_SHARED_MODULES = {
    **dict.fromkeys((*VERBS["Take back"], *_INTERNAL), "journal"),
    **dict.fromkeys(("diff", "apply", "export"), "profiles"),
    **dict.fromkeys(VERBS["Other"], "dumps"),
}
_OWN_OPTIONS = ("-h", "--help", "--version")
_HELP = """\
Usage: napictl [COMMAND] [ARGS]...   Tune the network receive path.
{}
Example: napictl enable --unit nginx --revert-after 60
More: 'napictl COMMAND --help', 'napictl --version', 'man napictl'
"""


class Invocation:
    """What the error handler needs to know of the command line."""

    def __init__(self, arguments: list[str]) -> None:
        self.arguments = arguments
        self.json = False
        self.verb_implied = False


class _Root(click.Group):
    """The group of all verbs. It imports only the one that is named, and defaults to `show`."""

    def list_commands(self, ctx: click.Context) -> list[str]:
        return sorted(SUMMARIES)

    def get_command(self, ctx: click.Context, cmd_name: str) -> click.Command | None:
        if cmd_name not in SUMMARIES and cmd_name not in _INTERNAL:
            return None
        module = vars(_import_without_gc(f"napictl.cli.{_SHARED_MODULES.get(cmd_name, cmd_name)}"))
        command: click.Command = module.get("command") or module[f"{cmd_name}_command"]
        command.short_help = SUMMARIES.get(cmd_name)
        return command

    def parse_args(self, ctx: click.Context, args: list[str]) -> list[str]:
        if args[:1] == ["help"]:
            args = [*args[1:], "--help"]
        if not args and ctx.resilient_parsing:
            return super().parse_args(ctx, args)
        if not args or args[0] not in (*SUMMARIES, *_INTERNAL, *_OWN_OPTIONS):
            if not ctx.resilient_parsing:
                _refuse_options_before_verb(args)
                ctx.obj.verb_implied = True
            args = ["show", *args]
        return super().parse_args(ctx, args)

    def shell_complete(self, ctx: click.Context, incomplete: str) -> list["CompletionItem"]:
        """Complete the first word: a verb, or an argument of `show`.

        click's own completion would import every verb.
        """
        from napictl.cli.candidates import first_words

        if not incomplete.startswith("-"):
            return first_words(SUMMARIES, incomplete)
        show = import_module("napictl.cli.show").command
        of_show: list[CompletionItem] = show.shell_complete(click.Context(show), incomplete)
        own = click.Command.shell_complete(self, ctx, incomplete)
        return own + [item for item in of_show if item.value not in _OWN_OPTIONS]

    def format_help(self, ctx: click.Context, formatter: click.HelpFormatter) -> None:
        """List the verbs by task. click's own layout would not fit a screen."""
        rows = [
            f"{'' if index else task:11}{verb:12}{summary}"
            for task, verbs in VERBS.items()
            for index, (verb, summary) in enumerate(verbs.items())
        ]
        formatter.write(_HELP.format("\n".join(rows)))


def _import_without_gc(name: str) -> ModuleType:
    """Import a module and keep the garbage collector from scanning it, which slows every Tab."""
    if name not in sys.modules:
        gc.disable()
        try:
            import_module(name)
            gc.freeze()
        finally:
            gc.enable()
    return sys.modules[name]


def _refuse_options_before_verb(args: list[str]) -> None:
    verb = next((word for word in args if word in SUMMARIES), None)
    if verb and args[0].startswith("-"):
        raise BadInput("options follow the verb", f"write 'napictl {verb} {args[0]} ...'")


@click.group(cls=_Root, context_settings={"help_option_names": ["-h", "--help"]})
@click.version_option(__version__, message="napictl %(version)s")
def root() -> None:
    """Tune the network receive path."""
