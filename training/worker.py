"""What each process started by `launch.train` runs. Its one argument is the job, as JSON."""

import sys

from factgap.training.folder import Halt, RunFolder
from factgap.training.inputs import Inputs
from factgap.training.loop import fine_tune
from factgap.training.settings import Job
from factgap_core.engines.allocator import keep_freed_memory
from factgap_core.errors import FactgapError
from factgap_core.progress import log, log_to_standard_error


def main(job: Job) -> int:
    keep_freed_memory()
    log_to_standard_error()
    try:
        fine_tune(Inputs.read(job))
    except FactgapError as error:
        try:
            RunFolder(job.out).note_failure(error)
        except OSError:  # a full copy-on-write disk refuses even that
            log.error("%s", error)
        # A failing status makes the launcher print a traceback and kill the other processes, which a halt has ended.
        return 0 if isinstance(error, Halt) else 1
    return 0


if __name__ == "__main__":
    sys.exit(main(Job.model_validate_json(sys.argv[1])))
