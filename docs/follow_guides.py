"""Follow the guides as a reader would, and renew the output and the pictures that they show.

python docs/follow_guides.py, with the test extra. The tests follow the guides through `follow` too.
"""

import io
import os
import re
import runpy
import shlex
import sys
from contextlib import chdir, redirect_stdout
from pathlib import Path
from tempfile import TemporaryDirectory
from unittest.mock import patch

from PIL import Image

from bayesmorph import cli

DOCS = Path(__file__).resolve().parent
BLOCK = re.compile(r"^```(\w+)\n(.*?)^```", re.DOTALL | re.MULTILINE)
PICTURE_WIDTH = 1000


def run_command(program, *arguments):
    if program == "bayesmorph":
        if cli.run(arguments):
            raise RuntimeError(f"bayesmorph {shlex.join(arguments)} failed")
    elif program == "python":
        script = DOCS.parent / "examples" / Path(arguments[0]).name
        with patch.object(sys, "argv", list(arguments)):
            runpy.run_path(str(script), run_name="__main__")
    elif program == "cd":
        os.chdir(*arguments)
    elif program == "cat":
        print(Path(*arguments).read_text("utf-8-sig"), end="")
    elif program == "head":
        _, count, name = arguments
        print(*Path(name).read_text("utf-8-sig").splitlines()[: int(count)], sep="\n")
    elif program not in ("pip", "napari"):
        raise ValueError(f"a guide cannot run {program}")


def follow(text):
    """Run a guide's blocks in turn. Return it with each text block showing what the block before printed."""
    names, printed = {}, io.StringIO()

    def run_block(block):
        nonlocal printed
        language, code = block.groups()
        if language == "text":
            return f"```text\n{printed.getvalue()}```"
        with redirect_stdout(printed := io.StringIO()):
            if language == "python":
                exec(code, names)
            else:
                for line in code.replace("\\\n", "").splitlines():
                    run_command(*shlex.split(line))
        return block[0]

    return BLOCK.sub(run_block, text)


def renew(guide):
    with TemporaryDirectory() as folder, chdir(folder):
        text = follow(guide.read_text("utf-8"))
        guide.write_text(text, "utf-8")
        for name in re.findall(r"!\[.*\]\((.*)\)", text):
            picture = Image.open(name).convert("RGB")
            picture.thumbnail((PICTURE_WIDTH, picture.height))
            picture.quantize(method=Image.Quantize.MAXCOVERAGE).save(guide.parent / name, optimize=True)


if __name__ == "__main__":
    for guide in sorted((DOCS / "guides").glob("*.md")):
        renew(guide)
