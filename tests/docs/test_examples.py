"""Every fenced block of the README and the manual, run in the page's order, in a folder with the files that it names.

A new block runs unless NOT_RUN gives a reason. What is changed before it runs is all in CHANGES.
"""

import json
import re
import shlex
import shutil
from contextlib import suppress
from pathlib import Path

import click
import numpy as np
import onnx
import pytest
import torch
from markdown_it import MarkdownIt
from torchvision.models import detection

from multibox import Detector, Nv12
from multibox_export import onnx_export
from multibox_export.onnx_export import export_onnx
from multibox_tools.cli import main
from multibox_tools.scenes import write_scenes
from multibox_train.data import load_dataset
from multibox_train.training import train
from support.foreign_models import tiny_detectnet
from support.recordings import recording
from support.videos import picture, write_video

ROOT = Path(__file__).parents[2]
PAGES = {page.name: page.read_text(encoding="utf-8") for page in sorted([*ROOT.glob("*.md"), *ROOT.glob("docs/*.md")])}

# A pattern for "PAGE: CODE", and why that is not run here.
NOT_RUN = {
    r": (pip|python3 -m venv|source|export) ": "installs; tests/packaging holds these to pyproject.toml",
    r": (make |\.ci/run)": "runs the tests, or the demo that tests/tools/test_cli.py runs",
    r": torchrun ": "needs four GPUs; tests/train/test_runs.py has two CPU processes",
    r": multibox \w+ [A-Z]{4}": "a synopsis",
    r"^embedding.md: ": "tests/runtime/video/test_embedding_docs.py runs these, and checks their answers",
    r"^deploying.md: import json": "tests/export/test_targets.py runs these, and checks their answers",
    r"open_on_gpu": "needs torch on a real GPU",
}
CHANGES = {
    # Shorter.
    r"^(multibox train .*?)( --time \d+)?$": r"\1 --epochs 1 --no-pretrained",
    r"^(multibox train (?!.*--size).*)": r"\1 --size 64",
    r"--size 640x352": "--size 128x64",
    r"seconds=300": "epochs=1, pretrained=False, size=(64, 64)",
    r"^(multibox optimize .*)": r"\1 --time 4",
    r"^(multibox bench .*)": r"\1 --time 0.1",
    # There is no camera and no screen.
    r"rtsp://camera/\d": "clip.mp4",
    r" --show\b": "",
}
# Something that the page's commands must have printed.
PRINTS = {
    "README.md": r"(?s)car .*No problems.*AP50.*PyTorch's tensors.*model.engine.json.*Parity on 20 image.*frames/s",
    "data.md": r"(?s)20 images.*runs/first/best.safetensors.*'person': \d+",
    "deploying.md": r"(?s)detectnet .*yolonas.*tritonserver",
    "evaluation.md": r"(?s)\(all\) .*\n0\.\d+ ",
    "gpu.md": r"(?s)for sm86.*in fp16",
    "importing.md": r"(?s)ssd-lite: 2 class.*Wrote model.onnx",
    "precision.md": r"(?s)64x64 fp32.*Wrote model.tensorrt.onnx",
    "video.md": r"(?s)(?=.*clip.mp4 4 0.16 \[)(?=.*door 0 0.0 \[)",
}


def steps(page):
    """(language, code) for each Python block and each shell command. A `text` block is output or a formula."""
    for block in MarkdownIt().parse(PAGES[page]):
        if block.type in ("fence", "code_block") and block.info != "text":
            if block.info == "sh":
                lines = block.content.replace("\\\n", "").splitlines()
                yield from (("sh", shlex.join(shlex.split(line, comments=True))) for line in lines)
            else:
                yield block.info, block.content


def runnable(page):
    return [step for step in steps(page) if not any(re.search(rule, f"{page}: {step[1]}") for rule in NOT_RUN)]


def changed(code):
    for pattern, replacement in CHANGES.items():
        code = re.sub(pattern, replacement, code)
    assert "://" not in code, "A test reaches no other host. Add to CHANGES."
    return code


def arguments(command):
    program, *words = shlex.split(command)
    return {"multibox": [], "export-ssd": ["export"]}[program] + words


def parse(command):
    name, *words = arguments(command)
    main.commands[name].make_context(name, words)


@pytest.fixture(scope="module", autouse=True)
def _export_once():
    """torch's exporter takes longer than all the rest, and most pages export the same weights."""
    known, to_onnx = {}, onnx_export.to_onnx

    def remembered(network):
        key = network.spec, float(sum(weight.sum() for weight in network.parameters()))
        if key not in known:
            known[key] = to_onnx(network).SerializeToString()
        return onnx.load_from_string(known[key])

    with pytest.MonkeyPatch.context() as patches:
        patches.setattr(onnx_export, "to_onnx", remembered)
        yield


@pytest.fixture(scope="module")
def files(tmp_path_factory):
    """What the pages take a reader to have, but for other projects' models."""
    folder = tmp_path_factory.mktemp("files")
    photos = folder / "my-photos"
    write_scenes(photos, train=16, val=4, size=(96, 72))
    for labels in photos.glob("*.csv"):
        labels.write_text(labels.read_text().replace("circle", "person"))
    shutil.copytree(photos, folder / "more-photos")
    shutil.copytree(photos / "train", folder / "photos")
    coco = {
        "images": [{"id": index, "file_name": f"train-{index:03}.jpg"} for index in range(5)],
        "annotations": [{"image_id": index, "category_id": 1, "bbox": [8, 8, 40, 30]} for index in range(5)],
        "categories": [{"id": 1, "name": "person"}],
    }
    (folder / "labels.json").write_text(json.dumps(coco))
    shutil.copy(photos / "val" / "val-000.jpg", folder / "photo.jpg")
    write_video(folder / "clip.mp4", [picture()] * 5)
    train(load_dataset(photos), folder / "run", epochs=1, pretrained=False, size=(64, 64))
    shutil.copytree(folder / "run", folder / "runs" / "first")
    export_onnx(folder / "run" / "best.safetensors", folder / "model.onnx")
    return folder


@pytest.fixture
def folder(page, files, tmp_path, monkeypatch):
    """The working folder, without the runs that the page itself trains."""
    monkeypatch.chdir(shutil.copytree(files, tmp_path / "work"))
    for run in set(re.findall(r"^multibox train .*--out (\S+)", PAGES[page], re.MULTILINE)) & {"run", "runs/first"}:
        shutil.rmtree(run)
    monkeypatch.setenv("TORCH_HOME", str(tmp_path / "torch"))
    monkeypatch.setattr(torch.hub, "download_url_to_file", lambda url, *_: pytest.fail(f"{page} downloads {url}"))
    if page == "README.md":
        model = detection.ssdlite320_mobilenet_v3_large(weights=None, weights_backbone=None)
        model.head.classification_head.module_list[5][1].bias.data[3] = 9  # COCO's id for a car
        (cache := tmp_path / "torch" / "hub" / "checkpoints").mkdir(parents=True)
        torch.save(model.state_dict(), cache / Path(detection.SSDLite320_MobileNet_V3_Large_Weights.COCO_V1.url).name)
    if page == "importing.md":
        torch.save(recording("mb2-ssd-lite-half")[0], "mb1-ssd-Epoch-99.pth")  # the smallest; a name is not read
        onnx.save(tiny_detectnet(), "ssd-mobilenet.onnx")
        Path("labels.txt").write_text("BACKGROUND\ncat\ndog\n")


class Surface:
    """A decoder's NV12 surface, whose slices are on the GPU."""

    def __init__(self, gpu):
        self._put, self._pixels = gpu.put, np.full((1620, 64), 128, np.uint8)

    def __getitem__(self, rows):
        return self._put(self._pixels[rows])


@pytest.fixture
def on_the_gpu(tensorrt):
    """The names that gpu.md's fragment uses without defining them."""
    with Detector("model.onnx") as detector:
        yield {"detector": detector, "torch_frame": tensorrt.put(picture()), "surface": Surface(tensorrt), "Nv12": Nv12}


@pytest.mark.parametrize("page", [page for page in PAGES if runnable(page)])
def test_a_page_runs_from_top_to_bottom(page, folder, cli, capsys, request):
    printed = ""
    for language, code in runnable(page):
        assert language in ("sh", "python"), f"Mark this block as sh, python or text:\n{code}"
        if language == "python":
            exec(changed(code), request.getfixturevalue("on_the_gpu") if "torch_frame" in code else {})
            printed += (output := capsys.readouterr().out)
            assert output or "print(" not in code
        else:
            if code.startswith("multibox build"):
                request.getfixturevalue("rtx")
            result = cli(*arguments(changed(code)))
            assert result.exit_code == 0, f"{code}\n{result.output}"
            assert all(Path(out).exists() for out in re.findall(r" (?:-o|--out) (\S+)", code))
            printed += result.stdout
    assert re.search(PRINTS.get(page, ""), printed), printed


@pytest.mark.parametrize("page", PAGES)
def test_each_command_parses_and_each_example_compiles(page):
    """As written, with those that are not run. One in a sentence may leave out arguments."""
    for language, code in steps(page):
        if language == "python":
            compile(code, page, "exec")
        elif command := re.search(r"(^|--no-python )((multibox|export-ssd) .*)", code):
            parse(re.sub(r"[][]|\|\w+", "", " ".join(shlex.split(command[2]))))  # a synopsis, with every option given
    for command in re.findall(r"`((?:multibox [a-z]|export-ssd)[^`]*)`", PAGES[page]):
        with suppress(click.MissingParameter, click.BadOptionUsage):
            parse(command)


def test_no_exception_is_out_of_date():
    every = [f"{page}: {code}" for page in PAGES for _, code in steps(page)]
    assert not [rule for rule in NOT_RUN if not any(re.search(rule, step) for step in every)]
    run = [code for page in PAGES for _, code in runnable(page)]
    assert not [pattern for pattern in CHANGES if not any(re.search(pattern, code) for code in run)]
    assert all(map(runnable, PRINTS))
