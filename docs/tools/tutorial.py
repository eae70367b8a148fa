"""Follows the tutorial in a temporary folder, and rewrites its outputs and its pictures.

The pictures need `chromium` on the PATH.
"""

import os
import re
import signal
import socket
import subprocess
import sys
import tempfile
from contextlib import suppress
from itertools import groupby
from pathlib import Path
from urllib.request import urlopen

from PIL import Image, ImageOps

DOCS = Path(__file__).resolve().parents[1]
PAGE = DOCS / "tutorial.md"
# Whoever runs this has done so already.
INSTALL = "make setup\nsource .venv/bin/activate\n"
PORT = "8000"
END_OF_STEP = "--- end of step ---"
# A block of commands, and perhaps one for their output. A comment between the two chooses the
# lines that are shown.
STEP = re.compile(
    r"```sh\n(?P<commands>.*?)```\n"
    r"(?:\n(?:<!-- Lines: (?P<lines>[^\n]*) -->\n)?```text\n(?P<output>.*?)```)?",
    re.DOTALL,
)
# The run whose report each picture shows, and the parts of its HTML that are left out.
PICTURES = {
    "report.png": (0, r'<h2>The gate.*?(?=<h3>)|<table class="predictors".*'),
    "held-night.png": (2, r"<header.*?</header>|<h2>The model beside.*"),
}


def steps() -> list[re.Match[str]]:
    return [step for step in STEP.finditer(PAGE.read_text()) if step["commands"] != INSTALL]


def follow(blocks: list[str], folder: Path) -> list[str]:
    """Runs blocks of commands in one shell, on a free port, and returns each one's output."""
    for name in ("benchmarks", "examples"):
        (folder / name).symlink_to(DOCS.parent / name)
    with socket.create_server(("127.0.0.1", 0)) as listener:
        port = str(listener.getsockname()[1])
    script = "".join(f"{block}echo '{END_OF_STEP}'\n" for block in blocks)
    environment = {name: value for name, value in os.environ.items() if name != "SEQREC_STORE"}
    environment["PATH"] = os.pathsep.join([str(Path(sys.executable).parent), os.environ["PATH"]])
    environment["PYTHONUNBUFFERED"] = "1"
    environment["no_proxy"] = "localhost"
    transcript = folder / "transcript.txt"
    with transcript.open("wb") as file:
        shell = subprocess.Popen(
            ["bash", "-e", "-c", script.replace(PORT, port)],
            cwd=folder,
            env=environment,
            stdout=file,
            stderr=subprocess.STDOUT,
            start_new_session=True,
        )
    try:
        shell.wait()
    finally:
        # A step that fails leaves the server running.
        with suppress(ProcessLookupError):
            os.killpg(shell.pid, signal.SIGKILL)
    if shell.returncode:
        raise RuntimeError(f"A step failed:\n{transcript.read_text()}")
    return transcript.read_text().split(f"{END_OF_STEP}\n")[:-1]


def excerpt(output: str, pattern: str | None) -> str:
    """The lines that match the pattern, with `...` in place of each run of others."""
    shown = []
    lines = output.strip().splitlines()
    for matches, run in groupby(lines, lambda line: bool(re.match(pattern or "", line))):
        shown += run if matches else ["..."]
    return "".join(f"{part}\n" for line in shown for part in wrapped(line))


def wrapped(line: str) -> list[str]:
    """A long line cut after its spaces or commas, unless it is a row of a table."""
    if not line or "  " in line:
        return [line]
    return [part.rstrip() for part in re.findall(r".{1,119}(?: |,(?!\d)|$)|.+", line)]


def with_outputs(outputs: list[str]) -> str:
    page = PAGE.read_text()
    # From the end, so that the earlier steps keep their places.
    for step, output in reversed(list(zip(steps(), outputs, strict=True))):
        if step["output"] is not None:
            start, end = step.span("output")
            page = page[:start] + excerpt(output, step["lines"]) + page[end:]
    return page


def photograph(url: str, left_out: str, picture: Path) -> None:
    """Saves parts of a report as a browser shows them, in few enough colours for a small file."""
    with tempfile.TemporaryDirectory() as folder, urlopen(url) as report:
        page = Path(folder, "page.html")
        page.write_text(re.sub(left_out, "", report.read().decode(), flags=re.DOTALL))
        screenshot = Path(folder, "screenshot.png")
        flags = [
            "--headless",
            "--disable-background-networking",
            "--hide-scrollbars",
            f"--user-data-dir={folder}",
            "--window-size=1100,1400",
            f"--screenshot={screenshot}",
        ]
        if os.geteuid() == 0:
            flags.append("--no-sandbox")  # Chromium does not start as root without it.
        subprocess.run(["chromium", *flags, page.as_uri()], check=True, capture_output=True)
        image = Image.open(screenshot).convert("RGB")
        content = image.crop(ImageOps.invert(image).getbbox())
        framed = ImageOps.expand(content, 16, "white")
        framed.quantize(64, Image.Quantize.MAXCOVERAGE, dither=Image.Dither.NONE).save(
            picture, optimize=True
        )


def main() -> None:
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name).resolve()
        outputs = follow([step["commands"] for step in steps()], folder)
        shown = [output.replace(str(folder), "/home/you/seqrec") for output in outputs]
        PAGE.write_text(with_outputs(shown))
        reports = re.findall("^Report: (.*)", "".join(outputs), re.MULTILINE)
        for picture, (run, left_out) in PICTURES.items():
            photograph(reports[run], left_out, DOCS / "images" / picture)


if __name__ == "__main__":
    main()
