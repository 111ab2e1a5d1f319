"""Stand between a program and its user without being noticed: output and signals pass through."""

import os
import select
import signal
import subprocess
import termios
import threading
import tty
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress

_LONGEST_LINE = 1 << 20
# What a program has left in its pipe when it ends. More than this comes from a child that outlives it.
_MOST_LEFT_BYTES = 2 << 20
_PASSED = (signal.SIGINT, signal.SIGTERM, signal.SIGHUP, signal.SIGQUIT, signal.SIGUSR1, signal.SIGUSR2)
_WITNESS_S = 0.05


class Output:
    """One of the program's two outputs. It is a terminal if ours is one."""

    def __init__(self, target: int) -> None:
        self._target, self._has_ended = target, False
        self._source, self.programs_end = os.openpty() if os.isatty(target) else os.pipe()
        if os.isatty(target):
            tty.setraw(self.programs_end)  # our own terminal translates newlines
            self.resize()

    def resize(self) -> None:
        with suppress(OSError, termios.error):
            termios.tcsetwinsize(self._source, termios.tcgetwinsize(self._target))

    def start(self, keep: Callable[[bytes], None]) -> None:
        os.close(self.programs_end)
        self._thread = threading.Thread(target=self._copy, args=(keep,), daemon=True)
        self._thread.start()

    def finish(self) -> None:
        self._has_ended = True
        self._thread.join()

    def _copy(self, keep: Callable[[bytes], None]) -> None:
        half_line = b""
        for block in self._blocks():
            lines, newline, half_line = (half_line + block).rpartition(b"\n")
            if newline:
                keep(lines)
            if len(half_line) > _LONGEST_LINE:
                keep(half_line)
                half_line = b""
            if not self._passed_on(block):
                break
        os.close(self._source)
        if half_line:
            keep(half_line)

    def _blocks(self) -> Iterator[bytes]:
        left = _MOST_LEFT_BYTES
        with suppress(OSError):  # a terminal's end is an error
            while left > 0:
                has_ended = self._has_ended
                if select.select([self._source], [], [], 0 if has_ended else 0.2)[0]:
                    if not (block := os.read(self._source, 1 << 16)):
                        return
                    left -= len(block) * has_ended
                    yield block
                elif has_ended:
                    return

    def _passed_on(self, block: bytes) -> bool:
        """False if our reader has gone, and then the program should see that too."""
        try:
            while block:
                select.select([], [self._target], [])
                block = block[os.write(self._target, block) :]
        except OSError as error:
            return not isinstance(error, BrokenPipeError)
        return True


@contextmanager
def passing_signals(
    program: subprocess.Popen[bytes], outputs: list[Output], seen: Callable[[int], None]
) -> Iterator[None]:
    """A terminal and systemd signal every process, and many servers take a second signal as an order to die at once.

    So an idle witness stands beside the program, and only a signal that did not reach the witness is passed on.
    """
    if threading.current_thread() is not threading.main_thread():
        yield
        return

    def new_witness() -> subprocess.Popen[bytes] | None:
        with suppress(OSError):
            return subprocess.Popen(["/bin/cat"], stdin=subprocess.PIPE, stdout=subprocess.DEVNULL)
        return None

    witness = new_witness()

    def pass_on(number: int, _: object) -> None:
        nonlocal witness
        seen(number)
        with suppress(subprocess.TimeoutExpired):
            if witness and witness.wait(_WITNESS_S) == -number:
                witness = new_witness()
                return
        with suppress(ProcessLookupError):
            os.kill(program.pid, number)

    wanted = (number for number in _PASSED if signal.getsignal(number) != signal.SIG_IGN)
    before = {number: signal.signal(number, pass_on) for number in wanted}
    before[signal.SIGWINCH] = signal.signal(signal.SIGWINCH, lambda *_: list(map(Output.resize, outputs)))
    try:
        yield
    finally:
        for number, handler in before.items():
            signal.signal(number, handler)
        if witness:
            witness.communicate()
