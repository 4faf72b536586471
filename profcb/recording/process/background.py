"""Work that runs in order, off the training thread."""

import contextlib
import threading
import time
from collections.abc import Callable
from concurrent.futures import Future

# A new thread keeps the GIL for up to 5 ms, so it first lets training begin its next step.
_HEAD_START_SECONDS = 0.002


class Background:
    """A thread for each job, so that none is left over, and the process waits for it at exit."""

    def __init__(self) -> None:
        # Not the thread itself, which counts as ended once Ctrl-C has interrupted a `join`.
        self._latest: Future[None] | None = None

    def submit(self, job: Callable[[], None], delay: float = _HEAD_START_SECONDS) -> Future[None]:
        earlier, done = self._latest, Future[None]()

        def run() -> None:
            with contextlib.suppress(BaseException):  # it is for the job to tell of its failure
                if delay:
                    time.sleep(delay)
                if earlier:
                    earlier.result()
                job()
            done.set_result(None)

        thread = threading.Thread(target=run, name="profcb-writer", daemon=False)
        self._latest = done
        try:
            thread.start()
        except RuntimeError:  # the interpreter is shutting down
            run()
        return done

    def uninterrupted(self, job: Callable[[], None]) -> None:
        """Run a job to its end, even if a signal handler raises. Those run on the main thread."""
        if threading.current_thread() is not threading.main_thread():
            self.wait()
            job()
            return
        errors: list[BaseException] = []  # kept in the future, one would keep the job's frames

        def run() -> None:
            try:
                job()
            except BaseException as error:
                errors.append(error)

        self.submit(run, delay=0).result()
        if errors:
            raise errors.pop()

    @property
    def busy(self) -> bool:
        return self._latest is not None and not self._latest.done()

    def wait(self) -> None:
        if self._latest:
            self._latest.result()
