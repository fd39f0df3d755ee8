"""Set up .venv with what a task needs, then run the task. Needs nothing but Python.

usage: python3 scripts/run.py {demo,test,lint,benchmark} [ARGUMENT]...

Further arguments go to the task's last command.
"""

import os
import subprocess
import sys
import venv
from pathlib import Path

ROOT = Path(__file__).resolve().parent.parent
PROGRAMS = ROOT / ".venv" / ("Scripts" if os.name == "nt" else "bin")

# Each task: what pip installs, and the commands.
TASKS = {
    "demo": ("--editable .", ["stagewise demo"]),
    "test": (
        "--editable .[all] --group test",
        ["pytest --numprocesses auto --maxprocesses 4 --dist loadgroup"],
    ),
    "lint": (
        "--editable .[all] --group lint",
        ["ruff check", "ruff format --check", "lint-imports", "mypy"],
    ),
    "benchmark": ("--editable .[all] --group benchmark", ["python -m benchmarks"]),
}


def run(command: str, *arguments: str) -> None:
    program, *fixed = command.split()
    if status := subprocess.call([PROGRAMS / program, *fixed, *arguments], cwd=ROOT):
        sys.exit(status)


def main() -> None:
    if len(sys.argv) < 2 or sys.argv[1] not in TASKS:
        sys.exit(__doc__)
    requirements, commands = TASKS[sys.argv[1]]
    if not PROGRAMS.exists():
        venv.create(PROGRAMS.parent, with_pip=True, symlinks=os.name != "nt")
    print(f"Installing into {PROGRAMS.parent}; the first time takes a minute or two.", flush=True)
    run("python -m pip install --quiet pip>=25.1")  # the first that knows --group
    run(f"python -m pip install --quiet {requirements}")
    for command in commands[:-1]:
        run(command)
    run(commands[-1], *sys.argv[2:])


if __name__ == "__main__":
    main()
