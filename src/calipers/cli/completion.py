"""Shell completion of the values that Click cannot complete by itself."""

from collections.abc import Callable, Iterable

import click
from click.shell_completion import BashComplete, CompletionItem, FishComplete, ZshComplete

Completer = Callable[[click.Context, click.Parameter, str], list[CompletionItem]]

COMPLETION_VARIABLE = "_CALIPERS_COMPLETE"
_SHELLS = {"bash": BashComplete, "zsh": ZshComplete, "fish": FishComplete}


def _filter_by_prefix(candidates: Iterable[str], prefix: str) -> list[CompletionItem]:
    return [CompletionItem(candidate) for candidate in candidates if candidate.startswith(prefix)]


def complete_files(context: click.Context, parameter: click.Parameter, prefix: str) -> list[CompletionItem]:
    return [CompletionItem(prefix, type="file")]


def complete_directories(context: click.Context, parameter: click.Parameter, prefix: str) -> list[CompletionItem]:
    return [CompletionItem(prefix, type="dir")]


def complete_metric_names(context: click.Context, parameter: click.Parameter, prefix: str) -> list[CompletionItem]:
    from calipers.core.catalog import list_metrics

    return _filter_by_prefix([metric.name for metric in list_metrics()], prefix)


def complete_finding_codes(context: click.Context, parameter: click.Parameter, prefix: str) -> list[CompletionItem]:
    from calipers.analysis.findings import get_finding_specs

    return _filter_by_prefix(get_finding_specs(), prefix)


_COMPLETERS_BY_OPTION = {
    "metrics": complete_metric_names,
    "mute": complete_finding_codes,
    "reference": complete_files,
    "bertscore_baseline": complete_files,
    "bertscore_model": complete_directories,
}
_COMPLETERS_BY_METAVAR = {"FILE": complete_files, "DIR": complete_directories}


def select_completer(option_name: str, metavar: str | None) -> Completer | None:
    """Return the completer for `option_name`, or else for its `metavar`, or None."""
    return _COMPLETERS_BY_OPTION.get(option_name) or _COMPLETERS_BY_METAVAR.get(metavar or "")


@click.command()
@click.argument("shell", type=click.Choice(list(_SHELLS)))
@click.pass_context
def completion(context: click.Context, shell: str) -> None:
    """Print the script that sets up Tab completion.

    Load it from ~/.bashrc, from ~/.zshrc after compinit, or from fish's config.fish.

    \b
    Example:
      eval "$(calipers completion bash)"
    """
    click.echo(_SHELLS[shell](context.find_root().command, {}, "calipers", COMPLETION_VARIABLE).source())


COMMANDS: list[click.Command] = [completion]
