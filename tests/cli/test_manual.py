import re
import runpy
import shlex
from pathlib import Path

PAGE = (Path(__file__).parents[2] / "docs" / "command-line.md").read_text("utf-8")


def test_the_commands_in_the_manual_print_what_it_shows(traceonce):
    Path("example.py").write_text(re.search(r"```python\n(.*?)```", PAGE, re.DOTALL)[1])
    runpy.run_path("example.py")
    examples = re.findall(r"^\$ traceonce (.*)\n([^$`]*)", PAGE, re.MULTILINE)
    assert len(examples) >= 4
    for command, shown in examples:
        _, out, err = traceonce(*shlex.split(command))
        assert out + err == shown
