import json
import re
from base64 import b64decode
from io import BytesIO

import matplotlib as mpl
import numpy as np
import pytest
from matplotlib.figure import Figure
from matplotlib.image import imread
from matplotlib.patches import Rectangle

from unstir.errors import InputError
from unstir.io.output import OutputFolder
from unstir.report.page import Page


def publish(path, files, command="fit", inputs=()):
    with OutputFolder(path, command, inputs=inputs) as folder:
        for name, text in files.items():
            folder.file(name).write_text(text)
        folder.publish({"value": np.float32("nan")})


def contents(path):
    return {file.name: file.read_text() for file in path.iterdir() if file.name != "run.json"}


def test_a_run_replaces_its_own_files_and_no_others(tmp_path):
    publish(tmp_path, {"a.csv": "old", "b.csv": "old"})
    (tmp_path / "notes.txt").write_text("mine")
    publish(tmp_path, {"a.csv": "new"})
    assert contents(tmp_path) == {"a.csv": "new", "notes.txt": "mine"}
    assert json.loads((tmp_path / "run.json").read_text())["value"] is None


@pytest.mark.parametrize(
    "options",
    [{"files": {"notes.txt": ""}}, {"files": {}, "command": "other"}, {"files": {"a.csv": ""}}],
)
def test_foreign_files_and_inputs_are_safe(tmp_path, options):
    publish(tmp_path, {"a.csv": "old"})
    (tmp_path / "notes.txt").write_text("mine")
    with pytest.raises(InputError, match="another output folder"):
        publish(tmp_path, inputs=[tmp_path / "a.csv"], **options)
    assert contents(tmp_path) == {"a.csv": "old", "notes.txt": "mine"}


def test_an_interrupted_run_leaves_no_trace(tmp_path):
    def interrupted(path):
        with OutputFolder(path, "fit") as folder:
            folder.file("a.csv").write_text("half")
            raise KeyboardInterrupt

    publish(tmp_path, {"a.csv": "old"})
    for path in (tmp_path, tmp_path / "new" / "deep"):
        with pytest.raises(KeyboardInterrupt):
            interrupted(path)
    assert contents(tmp_path) == {"a.csv": "old"}


def test_a_file_is_no_output_folder(tmp_path):
    (tmp_path / "file").touch()
    with pytest.raises(InputError, match="Cannot write"):
        publish(tmp_path / "file", {})


def test_names_stay_text_in_a_page(tmp_path):
    page = Page("<script>a")
    page.facts({"<script>b": "<script>c"})
    page.write(tmp_path / "page.html", ["<script>d"])
    html = (tmp_path / "page.html").read_text()
    assert "<script" not in html
    assert all(f"&lt;script&gt;{letter}" in html for letter in "abcd")


def test_a_figure_is_upright_whatever_the_users_settings(tmp_path):
    page, figure = Page("Title"), Figure((1, 1))
    figure.add_artist(Rectangle((0, 0.5), 1, 0.5, color="black"))
    with mpl.rc_context({"image.origin": "lower"}):
        page.figure(figure, "Black above white", dpi=20)
        page.write(tmp_path / "page.html")
    data = re.search('png;base64,([^"]+)', (tmp_path / "page.html").read_text())[1]
    pixels = imread(BytesIO(b64decode(data)))
    assert (pixels.shape, pixels[2, 10, 0], pixels[17, 10, 0]) == ((20, 20, 4), 0, 1)
