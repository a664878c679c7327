"""The site. With the docs extra, in the repository's root: sphinx-build -W -c docs . site

Its source is the root, so the pages' links work in the site as they do in the repository.
"""

import re
import shutil

from bayesmorph import __version__

project = "bayesmorph"
release = __version__
root_doc = "README"
include_patterns = ["*.md", "docs/**"]

extensions = ["myst_parser", "sphinx.ext.autodoc", "sphinx.ext.napoleon"]
myst_heading_anchors = 4
smartquotes = False  # quoted values must survive copying
autodoc_default_options = {"members": True, "member-order": "bysource"}
autodoc_preserve_defaults = True
autodoc_typehints = "none"
napoleon_use_ivar = True

html_theme = "furo"  # it uses the reader's own fonts, and fetches nothing from other hosts
html_title = project
html_copy_source = False
html_show_copyright = False

LINK = re.compile(r"\[([^\]]*)\]\(([^)#]+)\)")


def add_menu(app, name, source):
    """It follows the README's table of pages. Any other page comes after those."""
    if name == root_doc:
        listed = re.findall(r"^\| \[[^\]]*\]\(([^)]*)\.md\)", source[0], re.MULTILINE)
        pages = "\n".join([*listed, *sorted(app.env.found_docs - {*listed, root_doc}, reverse=True)])
        source[0] += f"\n```{{toctree}}\n:hidden:\n\n{pages}\n```\n"


def unlink_folders(app, name, source):
    """The site has no page for a folder, so a link to one that exists becomes its text."""
    here = (app.srcdir / name).parent
    source[0] = LINK.sub(lambda link: link[1] if (here / link[2]).is_dir() else link[0], source[0])


def read_backticks(app, what, name, thing, options, lines):
    """The docstrings mark code as Markdown does."""
    lines[:] = [re.sub(r"`([^`]+)`", r"\\ ``\1``\\ ", line) for line in lines]


def add_index(app, error):
    if error is None:
        shutil.copyfile(app.outdir / f"{root_doc}.html", app.outdir / "index.html")


def setup(app):
    app.connect("source-read", add_menu)
    app.connect("source-read", unlink_folders)
    app.connect("autodoc-process-docstring", read_backticks)
    app.connect("build-finished", add_index)
