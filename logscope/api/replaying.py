"""Methods that run logged work again."""

import os
from collections.abc import Callable, Mapping
from typing import TYPE_CHECKING, Any

from logscope.api.base import Base, PathLike, silent

if TYPE_CHECKING:
    from logscope.replay.results import ReplayResult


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
        repeats: int = 5,
        budget: float = 300,
        settings: Mapping[str, object] | None = None,
        try_fix: bool = False,
        stage: str | None = None,
        model_config: PathLike | None = None,
        config: PathLike | None = None,
        progress: Callable[[str], None] = silent,
    ) -> "ReplayResult":
        """Run the logged work again in a worker process, judge it and store the result. `budget` is in seconds."""
        from logscope.replay import session

        self._writable("replay")
        request = session.Request(
            model, endpoint, device, repeats, budget, settings, try_fix, stage, model_config, config
        )
        return session.replay(self.path, self._find_one(run), request, progress)

    def replay_result(self, file: PathLike) -> "ReplayResult":
        """Judge and store what a worker wrote on another machine."""
        from logscope.replay import session

        self._writable("replay")
        return session.judge_file(self.path, os.fspath(file))

    def reference(self, model: PathLike) -> dict[str, Any]:
        """The contents of a logits file for a GGUF model."""
        from logscope.replay.llamacpp import logits

        return logits.reference(os.fspath(model))
