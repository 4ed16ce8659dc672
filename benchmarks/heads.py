"""ssd-fast against grid, trained alike on generated scenes of small objects and of large ones.

    python benchmarks/heads.py [--device cuda] [--epochs 30] [--no-pretrained]

Prints a Markdown table of the last checkpoint's AP / AP50 on the validation scenes.
"""

import argparse
from pathlib import Path
from tempfile import TemporaryDirectory

from multibox_tools.scenes import write_scenes
from multibox_train.data import load_dataset
from multibox_train.training import train

MODELS = ("ssd-fast", "grid")
SIDE = 320
SCENES = {  # radii are shares of the side
    "Small": {"radii": (0.015, 0.035), "max_objects": 24},
    "Large": {"radii": (0.15, 0.35), "max_objects": 3},
}


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--device", help="cpu or cuda; by default a GPU if there is one")
    parser.add_argument("--epochs", type=int, default=30)
    parser.add_argument("--scenes", type=int, default=400, help="to train on; a quarter as many validate")
    parser.add_argument("--pretrained", action=argparse.BooleanOptionalAction, default=True)
    arguments = parser.parse_args()
    options = {"epochs": arguments.epochs, "device": arguments.device, "pretrained": arguments.pretrained}
    print(f"| Objects | {' | '.join(f'`{model}`' for model in MODELS)} |\n|---|{'---|' * len(MODELS)}")
    for name, objects in SCENES.items():
        with TemporaryDirectory() as temporary:
            folder = Path(temporary)
            write_scenes(folder / "scenes", arguments.scenes, max(1, arguments.scenes // 4), (SIDE, SIDE), **objects)
            dataset = load_dataset(folder / "scenes")
            results = [train(dataset, folder / model, model=model, **options) for model in MODELS]
        low, high = (round(2 * radius * SIDE) for radius in objects["radii"])
        cells = " | ".join(f"{result.last.ap:.3f} / {result.last.ap50:.3f}" for result in results)
        print(f"| {name}: {low} to {high} px, up to {objects['max_objects']} a scene | {cells} |", flush=True)
    print(f"\n{arguments.epochs} epochs of {arguments.scenes} scenes on {results[0].device}")


if __name__ == "__main__":
    main()
