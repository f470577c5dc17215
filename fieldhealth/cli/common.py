"""What all commands share: the options that find the project and its store, and the handling of errors."""

import inspect
import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager, nullcontext
from functools import wraps
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any, Literal

import typer
from typer import Argument, Option

from fieldhealth.cli import output
from fieldhealth.cli.progress import progress_shown
from fieldhealth.core.errors import ProblemError, suggest
from fieldhealth.core.text import quoted, to_json
from fieldhealth.core.value_classes import value_class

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
# With --format json, these commands print their errors as JSON too.
_ERRORS_AS_JSON = {"watch", "init", "validate", "run", "collect", "train", "schedule", "profile"}

DEFAULT_FILE = Path("fieldhealth.yaml")
Level = Literal["info", "warning", "critical"]
Config = Annotated[Path, Option("--config", "-c", metavar="FILE", help="The project file.")]
GivenConfig = Annotated[
    Path | None, Option("--config", "-c", metavar="FILE", help=f"The project file; by default {DEFAULT_FILE}.")
]
Env = Annotated[str | None, Option(metavar="NAME", help="Use substitutions/NAME.yaml and .fieldhealth/NAME.db.")]
StorePath = Annotated[str | None, Option("--store", metavar="FILE|URL", help="The store, in place of the project's.")]
Format = Annotated[output.Format, Option("--format", help="How to print the answer.")]
Tables = Annotated[list[str] | None, Argument(metavar="TABLE", help="By default, all.", show_default=False)]
OneTable = Annotated[str | None, Argument(metavar="TABLE", help="By default, all.", show_default=False)]
At = Annotated[str | None, Option(metavar="TIME", help="Run as at this time, or 'latest' for the newest data.")]
Owner = Annotated[str | None, Option("--owner", metavar="NAME", help="Those of this owner.")]
Tag = Annotated[str | None, Option("--tag", metavar="TAG", help="Those with this tag.")]
InDatabase = Annotated[list[str] | None, Option("--table", metavar="NAME", help="In a database, this table.")]


@value_class
class ProjectOptions:
    """The options with which a command finds its project and its store."""

    config: GivenConfig = None
    env: Env = None
    store: StorePath = None

    @property
    def file(self) -> Path:
        return self.config or DEFAULT_FILE

    def project(self, strict: bool = True) -> "Project":
        from fieldhealth.project import Project

        return Project.load(self.file, env=self.env, store=self.store, strict=strict)

    def project_to_list(self) -> "Project":
        """Load the project for a command that only reads. A store that --store names must exist."""
        project = self.project()
        if self.store:
            project.store.require_existing()
        return project

    def open_store(self, **names: str | None) -> "Store":
        """With --store and no -c, no project file is needed, and all the store's projects are shown.

        An empty listing looks healthy, so a mistyped store is an error, and a mistyped table or monitor gets a note.
        """
        from fieldhealth.store import Store

        store = Store(self.store) if self.store and not self.config else self.project().store
        if self.store:
            store.require_existing()
        if not store.exists():
            output.notes([f"there is no store at {store.location} yet"])
            return store
        with store.read() as tx:
            monitors = tx.listings.monitor_names() if any(names.values()) else []
        for kind, name in names.items():
            if name and name not in (known := sorted({row[kind] for row in monitors})):
                output.notes([f"the store knows no {kind} {quoted(name)}. {suggest(name, known, f'{kind}s')}"])
        return store


def add_command(app: typer.Typer, function: Callable[..., None], name: str = "", help: str | None = None) -> None:
    """Make a function a command that runs under `handled`, and shows its progress.

    If it has the parameter `options`, the command takes the fields of `ProjectOptions` in its place.
    """
    name = name or function.__name__
    own = dict(inspect.signature(function).parameters)
    shared = dict(inspect.signature(ProjectOptions).parameters) if own.pop("options", None) else {}

    @wraps(function)
    def command(**given: Any) -> None:
        if shared:
            given["options"] = ProjectOptions(**{key: given.pop(key) for key in shared})
        runs_until_stopped = name == "ui" or (name == "schedule" and not given["once"])
        progress = nullcontext() if runs_until_stopped else progress_shown()
        with handled(errors_as_json=name in _ERRORS_AS_JSON and given["format"] == "json"), progress:
            function(**given)

    # Typer reads a command's options from its signature and annotations.
    parameters = [*own.values(), *shared.values()]
    vars(command)["__signature__"] = inspect.Signature(parameters)
    command.__annotations__ = {parameter.name: parameter.annotation for parameter in parameters}
    app.command(name, help=help)(command)


@contextmanager
def handled(exit_code: int = 0, errors_as_json: bool = False) -> Iterator[None]:
    """Exit with `exit_code`, or print the error and exit with 2.

    Python exits with 1 on an exception, but here 1 means that the data failed, so no exception may escape.
    """
    try:
        yield
        sys.stdout.flush()
    except (typer.Exit, typer.Abort, typer.BadParameter):
        raise
    except BrokenPipeError:  # The reader has seen enough, as `head` does.
        output.discard_stdout()
    except ProblemError as error:
        for problem in error.problems:
            output.log(str(problem))
        if errors_as_json:
            keys = ("place", "code", "message", "hint")
            errors = [{key: getattr(problem, key) for key in keys} for problem in error.problems]
            print(to_json({"status": "error", "errors": errors, "results": []}))
        exit_code = 2
    except OSError as error:
        output.log(f"{error.filename or 'the output'}: {error.strerror or error}")
        output.discard_stdout()
        exit_code = 2
    except Exception:
        import traceback

        traceback.print_exc()
        output.log("This is a fault in fieldhealth, not in your data.")
        exit_code = 2
    if exit_code:
        raise typer.Exit(exit_code)
