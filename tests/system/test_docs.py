"""Runs the examples of each page in order, in one namespace and an empty folder.

What an example prints must be what the page shows:

- In a `console` block, the lines under each `$` command, with standard error first. A command that
  is meant to fail ends in `# exits 1`.
- In a `python` block, the comment after a `print`, and the comment lines right below it.

`...` stands for any text in its line, or alone on a line, for any lines. A block that follows
`<!-- not run: why -->` is only compiled.
"""

import io
import os
import re
import shlex
import subprocess
import sys
from collections import defaultdict
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[2]
PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]
EACH_PAGE = pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
BLOCK = re.compile(r"^(<!-- not run: .*? -->\n+)?```(python|console)\n(.*?)^```", re.M | re.S)
COMMAND = re.compile(r"^\$ (.*?)(?: +# exits (\d))?\n((?:(?!\$ ).*\n)*)", re.M)
PRINT = re.compile(r"^ *print\(.*?(  # .*)?\n((?: *#.*\n)*)", re.M)


def check_output(source, shown, printed):
    pattern = "".join(
        r"(?:.*\n)*" if line == "..." else ".*".join(map(re.escape, line.split("..."))) + r"\n"
        for line in shown.splitlines()
    )
    trimmed = "".join(line.rstrip() + "\n" for line in printed.splitlines())
    assert re.fullmatch(pattern, trimmed), f"{source}\nshows:\n{shown}but prints:\n{trimmed}"


def run_python(block, namespace):
    printed = defaultdict(io.StringIO)  # by the number of the line that prints
    namespace["print"] = lambda *values: print(*values, file=printed[sys._getframe(1).f_lineno])
    exec(compile(block, "example", "exec"), namespace)
    for call in PRINT.finditer(block):
        comments = f"{call[1]}\n{call[2]}" if call[1] else call[2]
        shown = re.sub(r"(?m)^ *# ?", "", comments)
        line = block.count("\n", 0, call.start()) + 1
        check_output(call[0].splitlines()[0], shown, printed[line].getvalue())


def run_console(block, cli):
    assert block.startswith("$ "), block
    for command, exit_code, shown in COMMAND.findall(block):
        words, code = shlex.split(command, comments=True), int(exit_code or 0)
        if words[0] == "recmill" and not {"|", ">"} & set(words):  # quicker than a new process
            printed = cli(*words[1:], code=code)
            check_output(command, shown, printed.err + printed.out)
            continue
        path = f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}"
        shell = ["bash", "-o", "pipefail", "-c", command]
        done = subprocess.run(
            shell, capture_output=True, text=True, env=os.environ | {"PATH": path}
        )
        assert done.returncode == code, done
        check_output(command, shown, done.stderr + done.stdout)


@pytest.fixture
def run_examples(tmp_path, monkeypatch, cli, capsys):
    monkeypatch.chdir(tmp_path)

    def run(text):
        namespace = {"__name__": "__main__"}
        for not_run, language, block in BLOCK.findall(text):
            if not_run:
                if language == "python":
                    compile(block, "example", "exec")
            elif language == "python":
                run_python(block, namespace)
            else:
                capsys.readouterr()  # what a framework has logged is not the command's
                run_console(block, cli)

    return run


def prose_of(page):
    return re.sub(r"(?s)```.*?```", "", page.read_text())


def broken_links(page):
    def exists(path, anchor):
        target = page.parent / path if path else page
        if not anchor or not target.exists():
            return target.exists()
        headings = re.findall(r"(?m)^#+ (.*)", prose_of(target))
        return anchor in (re.sub(r"[^\w -]", "", h).lower().replace(" ", "-") for h in headings)

    links = re.findall(r"\]\((?!\w+:)([^)]+)\)", prose_of(page))
    return [link for link in links if not exists(*link.partition("#")[::2])]


@EACH_PAGE
def test_the_examples_run_and_print_what_is_shown(page, run_examples, request):
    text = page.read_text()
    if re.search(r"import (tensorflow|keras)", text):
        request.getfixturevalue("tfds" if "import tensorflow_datasets" in text else "tf")
    if "import transformers" in text:
        request.getfixturevalue("accelerator")
    run_examples(text)


@EACH_PAGE
def test_the_links_lead_somewhere(page):
    assert broken_links(page) == []


SAMPLE = """
```python
import recmill as rm

print(rm.write("a", {"id": [1, 2, 3]}).records)  # 3
for batch in rm.open("a").batch(2):
    print(batch["id"])
# [1 2]
# [3]
```

```console
$ recmill merge a -o b
wrote ... to b
$ recmill cat b
{"id":1}
...
$ recmill count gone  # exits 1
recmill: error: ...
$ echo piped | cat
piped
```
"""


def test_the_sample_page_passes(run_examples):
    run_examples(SAMPLE)


@pytest.mark.parametrize(
    ("right", "wrong"),
    [
        ("  # 3", "  # 4"),
        ("  # 3", ""),
        ("# [3]\n", ""),
        ("to b\n", "to c\n"),
        ("wrote ... to b\n", ""),
        ('{"id":1}\n...', '{"id":2}\n...'),
        ('{"id":1}\n...', '{"id":1}...'),
        ("error: ...", "warning: ..."),
        ("\npiped", "\npiped\ntwice"),
    ],
)
def test_other_output_than_is_shown_fails(right, wrong, run_examples):
    with pytest.raises(AssertionError, match="but prints"):
        run_examples(SAMPLE.replace(right, wrong))


def test_a_missing_page_or_heading_is_found(tmp_path):
    page = tmp_path / "a.md"
    page.write_text("## `.npz` files\n[](#npz-files) [](a.md) [](a.md#gone) [](b.md) [](b.md#b)")
    assert broken_links(page) == ["a.md#gone", "b.md", "b.md#b"]
