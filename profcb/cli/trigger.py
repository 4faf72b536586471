"""Ask a running job for a capture."""

import argparse

from profcb.cli import common


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("log_dir", metavar="LOG_DIR", help="the job's log folder")
    parser.add_argument("--steps", type=common.positive, metavar="N", help="how many (default: 5)")


def execute(arguments: argparse.Namespace) -> int:
    from profcb.reading.render.terminal import say
    from profcb.store import files, requests

    log_dir, steps = files.normalise(arguments.log_dir), arguments.steps or requests.DEFAULT_STEPS
    if not files.is_folder(log_dir):
        raise common.UsageError(f"{arguments.log_dir} is not a folder; give the job's log_dir")
    if not files.exists(requests.folder_of(log_dir)):  # a job ignores requests from before it
        say("profcb: no job under profcb run or on_request() has used this folder to hear it.")
        return 0
    requests.post(log_dir, steps)
    say(f"profcb: asked for {steps} steps. When they are saved: profcb report {arguments.log_dir}")
    return 0
