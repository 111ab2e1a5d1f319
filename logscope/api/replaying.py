"""Methods that run logged work again."""

import os
from collections.abc import Callable, Mapping, Sequence
from typing import TYPE_CHECKING, Any

from logscope.answers.times import When, moment
from logscope.api.base import Base, PathLike, flattened, silent
from logscope.ingest.upgrade import up_to_date

if TYPE_CHECKING:
    from logscope.replay.failed import FailedReplays
    from logscope.replay.results import ReplayResult
    from logscope.replay.tune import TuneResult


class Replaying(Base):
    def plan(self, run: PathLike, **options: Any) -> dict[str, Any]:
        """What `replay` would do with these options, as JSON data for a worker."""
        from logscope.replay import session

        return session.plan(self.path, self._find_one(run), session.Request(**options))

    def replay(
        self,
        run: PathLike,
        *,
        model: PathLike | None = None,
        endpoint: str | None = None,
        device: str = "auto",
        repeats: int | None = None,
        budget: float = 300,
        settings: Mapping[str, object] | None = None,
        try_fix: bool = False,
        stage: str | None = None,
        model_config: PathLike | None = None,
        config: PathLike | None = None,
        llama_cpp: PathLike | None = None,
        progress: Callable[[str], None] = silent,
    ) -> "ReplayResult":
        """Run the logged work again in another process, judge it and store the result.

        `budget` is in seconds. Without `repeats`, the work is repeated until the verdict is clear.
        """
        from logscope.replay import session

        self._writable("replay")
        request = session.Request(
            model, endpoint, device, repeats, budget, settings, try_fix, stage, model_config, config, llama_cpp
        )
        return session.replay(self.path, self._find_one(run), request, progress)

    def replay_failed(
        self, *, since: When | None = None, progress: Callable[[str], None] = silent, **options: Any
    ) -> "FailedReplays":
        """Replay one run of each group of failures. The options are `replay`'s, and `budget` is for all together."""
        from logscope.replay import failed, session

        self._writable("replay")
        request, start = session.Request(**options), moment(since)
        with up_to_date(self.path):
            pass
        return failed.replay(self.path, start, request, progress)

    def tune(
        self,
        run: PathLike,
        *,
        tries: Mapping[str, Sequence[object]] | None = None,
        llama_cpp: PathLike | Sequence[PathLike] | None = None,
        model: PathLike | None = None,
        budget: float = 300,
        settings: Mapping[str, object] | None = None,
        progress: Callable[[str], None] = silent,
    ) -> "TuneResult":
        """Time the logged work under each combination of `tries` and each build, against the logged settings."""
        from logscope.replay import session, tune

        request = session.Request(model=model, budget=budget, settings=settings)
        return tune.tune(self.path, self._find_one(run), request, tries or {}, flattened([llama_cpp or ()]), progress)

    def replay_result(self, file: PathLike) -> "ReplayResult":
        """Judge and store what a worker wrote on another machine."""
        from logscope.replay import session

        self._writable("replay")
        return session.judge_file(self.path, os.fspath(file))

    def reference(self, model: PathLike) -> dict[str, Any]:
        """The contents of a logits file for a GGUF model."""
        from logscope.replay.llamacpp import logits

        return logits.reference(os.fspath(model))
