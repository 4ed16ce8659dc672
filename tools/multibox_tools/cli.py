"""The `multibox` and `export-ssd` programs."""

try:
    try:  # a name from it, since an uninstall can leave an empty cv2
        from cv2 import resize  # noqa: F401
    except ImportError as error:
        raise SystemExit(
            f'Error: OpenCV does not load ({error}). If it was built for NumPy 1: pip install "numpy<2". '
            "Otherwise: pip install --force-reinstall --no-deps opencv-python (or opencv-python-headless)"
        ) from None
    import click

    from multibox_tools.commands.bench import bench
    from multibox_tools.commands.build import build
    from multibox_tools.commands.check import check
    from multibox_tools.commands.demo import demo
    from multibox_tools.commands.detect import detect
    from multibox_tools.commands.doctor import doctor
    from multibox_tools.commands.evaluate import evaluate
    from multibox_tools.commands.export import export
    from multibox_tools.commands.importing import import_
    from multibox_tools.commands.inspect import inspect
    from multibox_tools.commands.optimize import optimize
    from multibox_tools.commands.shared import HELP_SETTINGS, Group
    from multibox_tools.commands.train import train
    from multibox_tools.commands.verify import verify
except KeyboardInterrupt:  # NumPy and OpenCV take long enough to load for a user to think again
    raise SystemExit(130) from None

__all__ = ["export", "main"]


@click.group(
    cls=Group,
    commands=[demo, check, train, import_, export, optimize, build, verify, detect, evaluate, bench, inspect, doctor],
    context_settings=HELP_SETTINGS,
)
@click.version_option(package_name="multibox")
def main() -> None:
    """Train an SSD, export it, build an engine, run it, prove parity and time it. Start with: multibox demo"""
