"""What all commands share: options, the project and store that they name, and exit codes."""

import inspect
import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from functools import wraps
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer
from typer import Argument, Option

from fieldhealth.cli import output
from fieldhealth.cli.output import Format
from fieldhealth.core.errors import ProblemError, suggest
from fieldhealth.core.text import quoted, to_json

if TYPE_CHECKING:
    from fieldhealth.project import Project
    from fieldhealth.store import Store

SETTINGS: dict[str, Any] = {
    "no_args_is_help": True,
    "add_completion": False,
    "rich_markup_mode": None,
    "pretty_exceptions_enable": False,
    "context_settings": {"help_option_names": ["-h", "--help"]},
}

DEFAULT_FILE = Path("fieldhealth.yaml")
Config = Annotated[Path, Option("--config", "-c", metavar="FILE", help="The project file.")]
Env = Annotated[str | None, Option(metavar="NAME", help="Use substitutions/NAME.yaml and .fieldhealth/NAME.db.")]
StorePath = Annotated[Path | None, Option("--store", metavar="FILE", help="The store, in place of the project's.")]
As = Annotated[Format, Option("--format", help="How to print the answer.")]
Tables = Annotated[list[str] | None, Argument(metavar="TABLE", help="By default, all.", show_default=False)]
Only = Annotated[list[str] | None, Option(metavar="NAME", help="Only this monitor; may be repeated.")]
At = Annotated[str | None, Option(metavar="TIME", help="Run as at this time, or 'latest' for the newest data.")]
OneTable = Annotated[str | None, Argument(metavar="TABLE", help="By default, all.", show_default=False)]
ReportAs = Annotated[output.RunFormat, Option("--format", help="How to print the answer.")]


@dataclass(frozen=True)
class ProjectOptions:
    """The options with which a command finds its project and its store."""

    config: Config = DEFAULT_FILE
    env: Env = None
    store: StorePath = None

    def project(self, strict: bool = True) -> "Project":
        from fieldhealth.project import Project

        return Project.load(self.config, env=self.env, store=self.store, strict=strict)

    def project_to_list(self) -> "Project":
        """For a command that only reads the store."""
        project = self.project()
        if self.store:
            project.store.require_existing()
        return project

    def open_store(self, **names: str | None) -> "Store":
        """With --store and no -c, it needs no project file and shows all the store's projects.

        An empty listing looks healthy, so a mistyped store is an error, and a mistyped table or monitor gets a note.
        """
        from fieldhealth.store import Store

        store = Store(self.store) if self.store and self.config == DEFAULT_FILE else self.project().store
        if self.store:
            store.require_existing()
        if not store.exists():
            output.log(f"note: there is no store at {store.path} yet")
            return store
        with store.read() as tx:
            monitors = tx.listings.monitor_names() if any(names.values()) else []
        for kind, name in names.items():
            if name and name not in (known := sorted({row[kind] for row in monitors})):
                output.log(f"note: the store knows no {kind} {quoted(name)}. {suggest(name, known, f'{kind}s')}")
        return store


def placed(command: Callable[..., None]) -> Callable[..., None]:
    """Give a command the options of `ProjectOptions`, in place of its first parameter."""
    shared, (_, *own) = inspect.signature(ProjectOptions).parameters, inspect.signature(command).parameters.values()

    @wraps(command)
    def call(**given: Any) -> None:
        command(ProjectOptions(*map(given.pop, shared)), **given)

    vars(call)["__signature__"] = inspect.Signature([*own, *shared.values()])
    call.__annotations__ = {it.name: it.annotation for it in (*own, *shared.values())}
    return call


@contextmanager
def handled(format: str = "table", exit_code: int = 0) -> Iterator[None]:
    """Exit 1 says that the data failed, so nothing else may end with it: not even a fault of our own."""
    try:
        yield
        sys.stdout.flush()
    except BrokenPipeError:  # The reader has seen enough, as `head` does.
        output.abandon()
    except ProblemError as error:
        for problem in error.problems:
            output.log(str(problem))
        if format == "json":
            keys = ("place", "code", "message", "hint")
            errors = [{key: getattr(problem, key) for key in keys} for problem in error.problems]
            print(to_json({"status": "error", "errors": errors, "results": []}))
        exit_code = 2
    except OSError as error:
        output.log(f"{error.filename or 'the output'}: {error.strerror or error}")
        output.abandon()
        exit_code = 2
    except Exception:
        import traceback

        traceback.print_exc()
        output.log("This is a fault in fieldhealth, not in your data.")
        exit_code = 2
    if exit_code:
        raise typer.Exit(exit_code)
