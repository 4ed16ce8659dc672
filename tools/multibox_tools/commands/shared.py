"""The options and the error handling that commands have in common."""

import io
import logging
import math
import os
import re
import sys
import warnings
from collections.abc import Callable
from pathlib import Path
from typing import Any, TypeVar

import click

from multibox import MultiboxError, OptionError, SourceError
from multibox.video.redaction import redacted
from multibox_tools.console import NoticeHandler

Function = TypeVar("Function", bound=Callable[..., Any])
PATH = click.Path(path_type=Path)
HELP_SETTINGS = {"help_option_names": ["-h", "--help"], "max_content_width": 100}
INTERRUPTED = 130  # as a shell reports Ctrl-C
START_AND_EXIT_SECONDS = 1.5  # the interpreter's own, which --time covers too


class Command(click.Command):
    """Shows the library's notices, and turns its errors into one line and an exit status.

    None of them repeats a password from the arguments.
    """

    def parse_args(self, ctx: click.Context, args: list[str]) -> list[str]:
        ctx.meta["censor"] = censor = censoring(args)
        try:
            return super().parse_args(ctx, args)
        except click.UsageError as error:
            error.message = censor(error.message)  # type: ignore[misc]
            raise

    def invoke(self, ctx: click.Context) -> Any:
        for name in ("stdout", "stderr"):  # a service may be started with either closed
            if getattr(sys, name) is None:
                setattr(sys, name, Path(os.devnull).open("w"))  # noqa: SIM115
        if isinstance(sys.stdout, io.TextIOWrapper):  # a pipe's encoding may lack a label's letters
            sys.stdout.reconfigure(errors="backslashreplace")
        warnings.filterwarnings("ignore", "Image size .* exceeds limit")  # Pillow's, below our own limit on pixels
        logger, handler = logging.getLogger("multibox"), NoticeHandler(ctx.meta["censor"])
        logger.addHandler(handler)
        try:
            return super().invoke(ctx)
        except KeyboardInterrupt:
            raise click.exceptions.Exit(INTERRUPTED) from None
        except BrokenPipeError:
            raise  # click ends quietly
        except (MultiboxError, OSError) as error:
            if isinstance(error, SourceError) and handler.errors:  # a stream logs each failure as it happens
                raise click.exceptions.Exit(1) from error
            failure = click.ClickException(ctx.meta["censor"](str(error)))
            if isinstance(error, OptionError):
                failure.exit_code = click.UsageError.exit_code  # type: ignore[misc]
            raise failure from error
        finally:
            logger.removeHandler(handler)


class Group(click.Group):
    def list_commands(self, ctx: click.Context) -> list[str]:
        """In the order of the work, not of the alphabet."""
        return list(self.commands)

    def resolve_command(self, ctx: click.Context, args: list[str]) -> Any:
        """What stands in the command's place may be a URL."""
        return super().resolve_command(ctx, [redacted(args[0]), *args[1:]])


class Number(click.FloatRange):
    """click's own range lets NaN through."""

    def convert(self, value: Any, param: click.Parameter | None, ctx: click.Context | None) -> float:
        if math.isnan(number := float(super().convert(value, param, ctx))):
            self.fail(f"{value} is not a number.", param, ctx)
        return number


def censoring(arguments: list[str]) -> Callable[[str], str]:
    """A function that hides these arguments' passwords in a message, however it quotes them."""
    values = {value for argument in arguments for value in (argument, argument.partition("=")[2])}
    secret = [value for value in values if redacted(value) != value and not os.path.lexists(value)]
    forms = {form for value in secret for form in (value, repr(value)[1:-1], str(Path(value)))}
    pattern = "|".join(map(re.escape, sorted(forms, key=len, reverse=True)))
    return lambda text: re.sub(pattern, lambda found: redacted(found[0]), text, flags=re.IGNORECASE)


def parse_size(_context: click.Context, _parameter: click.Parameter, text: str | None) -> tuple[int, int] | None:
    if text is None:
        return None
    if not (match := re.fullmatch(r"([1-9]\d{0,8})(?:\s*[xX\u00d7]\s*([1-9]\d{0,8}))?", text.strip())):
        raise click.BadParameter("write a side such as 320, or a width and height such as 640x352")
    return int(match[1]), int(match[2] or match[1])


json_option = click.option("--json", "as_json", is_flag=True, help="Write only JSON to standard output.")
images_option = click.option("--images", type=PATH, metavar="DIR", help="The images' folder, if it is outside DATA.")
val_option = click.option(
    "--val", type=PATH, metavar="DATA", help="Validation data. Default: DATA's own split, or a fifth held out."
)
budget_option = click.option(
    "--max-ap-drop", type=Number(0, 1), metavar="AP", default=0.01, help="The AP that may be lost. Default: 0.01."
)
device_option = click.option(
    "--device", metavar="cpu|cuda|cuda:N", help="Where to run. Default: a GPU where one works."
)
threads_option = click.option(
    "--threads", type=click.IntRange(min=1), metavar="N", help="CPU threads for the network. Default: suits the cores."
)
score_option = click.option(
    "--score", type=Number(0, 1), metavar="S", help="The score that a detection must pass. Default: the model's."
)
iou_option = click.option(
    "--iou", type=Number(0, 1), metavar="T", help="The overlap above which NMS drops a box. Default: the model's."
)


def out_option(metavar: str, help: str, **settings: Any) -> Callable[[Function], Function]:
    return click.option("--out", "-o", type=PATH, metavar=metavar, help=help, **settings)


def backend_options(*more_backends: str) -> Callable[[Function], Function]:
    names = click.Choice(["tensorrt", "onnxruntime", "openvino", "torch", *more_backends], case_sensitive=False)
    backend_option = click.option(
        "--backend", type=names, help="What runs the model. Default: the fastest that works here."
    )
    return lambda function: backend_option(device_option(threads_option(function)))
