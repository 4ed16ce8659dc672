"""What all commands do alike: options, help, exit statuses, --json, pipes, terminals and Ctrl-C."""

import io
import json
import os
import re
import shutil
import signal
import subprocess
import sys
from contextlib import redirect_stderr, redirect_stdout, suppress
from pathlib import Path
from types import SimpleNamespace

import click
import onnx
import pytest

from multibox_tools.cli import main
from multibox_tools.commands.train import _Display
from multibox_tools.console import notice, working
from multibox_tools.scenes import write_scenes
from support.foreign_models import tiny_detectnet
from support.formats import FOLDER

# Each command's quickest success. Its first word names an input, if it has one.
ARGUMENTS = {
    "demo": "--out demo --time 1",
    "check": "data",
    "train": "data -o run --size 64 --epochs 1 --no-pretrained --device cpu",
    "import": "foreign.onnx -o out.onnx --labels labels.txt --mean 127 --std 128",
    "export": "model.onnx -o jetson/out.onnx --target jetson",
    "optimize": "model.safetensors --data data -o out.onnx --time 0.1 --device cpu",
    "build": "model.onnx -o out.engine --arch sm89",
    "verify": "tiny.onnx tiny.onnx data/val --device cpu",
    "detect": "model.onnx data/val --score 0.02 --device cpu",
    "eval": "model.onnx data --device cpu",
    "bench": "tiny.onnx --time 0 --source data/val --device cpu",
    "inspect": "tiny.onnx",
    "doctor": "",
}
WRITE_A_MODEL = {"demo", "train", "import", "export", "build"}  # and have no figures for --json
every_command = pytest.mark.parametrize("name", main.commands)


def options(name):
    return [parameter for parameter in main.commands[name].params if isinstance(parameter, click.Option)]


@pytest.fixture
def words(name, fast, tmp_path, monkeypatch, request):
    """The command's arguments, in a folder with its inputs."""
    if name == "build":
        request.getfixturevalue("rtx")
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("TERM", "xterm-256color")
    monkeypatch.delenv("FORCE_COLOR", raising=False)
    monkeypatch.setattr("multibox_export.onnx_export.to_onnx", lambda _: onnx.load(fast.onnx))  # saves seconds
    write_scenes(Path("data"), train=8, val=2, size=(96, 72))
    for labels in Path("data").glob("*.csv"):
        labels.write_text(re.sub("circle|square|triangle", "cat", labels.read_text()))
    for model in (fast.onnx, fast.checkpoint, FOLDER / "v1" / "tiny.onnx"):
        shutil.copy(model, tmp_path)
    onnx.save(tiny_detectnet(), "foreign.onnx")
    Path("labels.txt").write_text("cat\ndog\n")
    return [name, *ARGUMENTS[name].split()]


@every_command
def test_help_explains_each_option_in_one_style(cli, name):
    result = cli(name, "-h")
    assert (result.exit_code, result.stdout) == (0, cli(name, "--help").stdout)
    assert not re.search(r"\[default:|\b(TEXT|INTEGER|FLOAT)\b", result.stdout)
    assert not main.commands[name].get_short_help_str(64).endswith("...")  # its room in the list, at 80 columns
    for option in options(name):
        assert re.fullmatch(r"(?!Default).+\.", option.help), option.name
        if isinstance(default := option.default, str | int | float) and not option.is_flag:
            assert f"Default: {default if isinstance(default, str) else f'{default:g}'}." in option.help


@every_command
def test_an_option_is_the_same_in_every_command(name):
    def form(option):
        return option.opts, option.is_flag, option.metavar if option.opts[0] not in ("--out", "--device") else None

    others = [option for other in main.commands for option in options(other)]
    for option in options(name):
        assert all(form(other) == form(option) for other in others if other.opts[0] == option.opts[0]), option.name
        assert not getattr(option.type, "case_sensitive", False)
    flags = {option.opts[0] for option in options(name)}
    assert ("--json" in flags) == (name not in WRITE_A_MODEL)
    assert "--backend" not in flags or {"--device", "--threads"} <= flags


@every_command
def test_a_usage_error_exits_with_2(cli, words, name):
    numbers = [option.opts[0] for option in options(name) if re.search("float|integer", option.type.name)]
    for wrong in ["--nonsense", *(f"{flag}={value}" for flag in numbers for value in ("nan", "-1"))]:
        result = cli(*words, wrong)
        assert (result.exit_code, result.stdout, result.stderr.count("Error: ")) == (2, "", 1), wrong


@pytest.mark.parametrize("name", [name for name in main.commands if name != "doctor"])
def test_a_missing_input_exits_with_1_and_one_line(cli, words, name):
    gone = f"gone-{words[1]}"
    result = cli(*words, f"--data={gone}") if name == "demo" else cli(name, gone, *words[2:])
    assert (result.exit_code, result.stdout) == (1, "")
    assert re.fullmatch(f"Error: .*{gone}.*\n", result.stderr)


@pytest.mark.parametrize("name", [name for name in main.commands if name != "demo"])  # it runs the others
def test_piped_output_is_plain_and_json_stands_alone(cli, words, name):
    result = cli(*words)
    assert result.exit_code == 0
    assert result.stdout
    assert not re.search("[\x1b\r]", result.output)
    if name not in WRITE_A_MODEL:
        assert {type(json.loads(line)) for line in cli(*words, "--json").stdout.splitlines()} == {dict}


def errors_with_output_to(descriptor, words):
    with (
        suppress(BrokenPipeError),  # from closing it
        os.fdopen(descriptor, "w") as pipe,
        redirect_stdout(pipe),
        redirect_stderr(io.StringIO()) as errors,
        pytest.raises(SystemExit, match=r"^1$"),
    ):
        main(words)
    return errors.getvalue()


@every_command
def test_a_closed_pipe_ends_quietly(words):
    read, write = os.pipe()
    os.close(read)
    assert not re.search("Error|pipe", errors_with_output_to(write, words))


@pytest.mark.parametrize(("closed", "other"), [("stdout", "err"), ("stderr", "out")])
def test_a_command_runs_with_a_stream_closed(closed, other, scenes, capsys, monkeypatch):
    arguments = ["check", str(scenes / "val_labels.csv"), "--labels-only"]
    main(arguments, standalone_mode=False)
    usual = getattr(capsys.readouterr(), other)
    with monkeypatch.context() as patches:
        patches.setattr(sys, closed, None)
        main(arguments, standalone_mode=False)
        getattr(sys, closed).close()
    assert getattr(capsys.readouterr(), other) == usual != ""


def test_a_pipe_that_closes_under_the_demos_command_ends_quietly(scenes, tmp_path, monkeypatch):
    read, write = os.pipe()

    def lose_the_reader(command, **_):
        os.close(read)
        return subprocess.CompletedProcess(command, 1)

    monkeypatch.setattr("multibox_tools.demo.subprocess", SimpleNamespace(run=lose_the_reader))
    assert errors_with_output_to(write, ["demo", f"--data={scenes}", f"--out={tmp_path}"]) == ""


def test_ctrl_c_lets_the_demos_command_save(cli, scenes, tmp_path, monkeypatch):
    def save_when_interrupted(command, **_):
        signal.raise_signal(signal.SIGINT)
        (tmp_path / "saved").touch()
        return subprocess.CompletedProcess(command, 130)

    monkeypatch.setattr("multibox_tools.demo.subprocess", SimpleNamespace(run=save_when_interrupted))
    result = cli("demo", "--data", scenes, "--out", tmp_path)
    assert (result.exit_code, result.stderr, (tmp_path / "saved").exists()) == (130, "", True)


@every_command
def test_ctrl_c_exits_with_130(cli, words, name, monkeypatch):
    monkeypatch.setattr(main.commands[name], "callback", lambda **_: signal.raise_signal(signal.SIGINT))
    result = cli(*words)
    assert (result.exit_code, result.output) == (130, "")


def test_ctrl_c_while_the_program_loads_exits_with_130():
    interrupt = "sys.addaudithook(lambda event, a: event == 'import' and a[0] == 'numpy' and signal.raise_signal(2))"
    code = f"import signal, sys; signal.signal(2, signal.default_int_handler); {interrupt}; import multibox_tools.cli"
    result = subprocess.run([sys.executable, "-c", code], capture_output=True, text=True)
    assert (result.returncode, result.stderr) == (130, "")


class Terminal(io.TextIOWrapper):
    def isatty(self):
        return True


@pytest.mark.parametrize("progress", [lambda: working("Checking"), _Display])
def test_a_notice_does_not_share_a_line_with_progress(progress, monkeypatch):
    monkeypatch.setenv("TERM", "xterm")
    monkeypatch.setattr(sys, "stderr", terminal := Terminal(io.BytesIO(), "utf-8", write_through=True))
    with progress():
        notice("Take note.")
    assert re.search(rb"(Checking|loading).*\r\x1b\[(J|2K)Take note.\n", terminal.buffer.getvalue())
