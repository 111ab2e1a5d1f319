"""When every slot of a server was busy, and whether requests were kept waiting by it."""

from dataclasses import dataclass

from logscope.tables.core import Request

# A slot that is taken again this soon was never free to a client.
HANDOVER_S = 0.25
_LEAST_HANDOVERS = 2
_LEAST_S = 10
_LEAST_SHARE = 0.05
_LONG_S = 60


@dataclass(slots=True)
class Stretch:
    line: int
    start_s: float
    end_s: float
    end_line: int
    handovers: int = 0
    waited: int = 0  # requests that the log proves to have arrived while all slots were busy

    @property
    def seconds(self) -> float:
        return self.end_s - self.start_s


@dataclass(slots=True)
class Saturation:
    filler: Request | None = None  # took the last free slot, and all are still busy
    filled_s: float = 0
    stretch: Stretch | None = None
    first_s: float | None = None
    last_s: float = 0
    # Of the stretches under pressure:
    seconds: float = 0
    longest: Stretch | None = None
    longest_wait_ms: float = 0

    def taken(self, request: Request, line: int, now_s: float, *, free: int, slots: int, has_waited: bool) -> None:
        if self.first_s is None:
            self.first_s = now_s
        self.last_s, request.full_ms = now_s, 0
        if free > 0 or self.filler:
            return
        self.filler, self.filled_s = request, now_s
        self.longest_wait_ms = max(self.longest_wait_ms, request.queue_ms or 0)
        if self.stretch and 0 <= now_s - self.stretch.end_s <= HANDOVER_S:
            self.stretch.handovers += 1
            self.stretch.waited += int(has_waited)
        else:
            self.end_stretch(slots)
            self.stretch = Stretch(line, now_s, now_s, line)

    def freed(self, line: int, now_s: float) -> None:
        self.last_s = now_s
        if self.filler and self.stretch:
            self.filler.full_ms = round(max(now_s - self.filled_s, 0) * 1000, 3)
            self.stretch.end_s, self.stretch.end_line = now_s, line
        self.filler = None

    def end_stretch(self, slots: int) -> None:
        """One client keeps a single slot full by itself, so there it takes proof that another waited."""
        stretch, self.stretch = self.stretch, None
        if stretch and (stretch.waited or (slots > 1 and stretch.handovers >= _LEAST_HANDOVERS)):
            self.seconds += stretch.seconds
            if not self.longest or stretch.seconds > self.longest.seconds:
                self.longest = stretch

    @property
    def span_s(self) -> float:
        return self.last_s - (self.first_s or 0)

    @property
    def is_long(self) -> bool:
        if not self.longest or self.seconds < _LEAST_S:
            return False
        return self.seconds >= _LEAST_SHARE * self.span_s or self.longest.seconds >= _LONG_S
