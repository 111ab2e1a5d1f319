"""The Python API: one method for each command."""

import os

from logscope.api.asking import Asking
from logscope.api.replaying import Replaying
from logscope.api.storing import Storing


class Database(Storing, Asking, Replaying):
    """Holds no connection: each call opens the file and closes it again.

    Where a method takes a `run`, that is a run id or its unique prefix, a run's name, or the path
    of a log, which is ingested first.
    """

    def dashboard(self, *, port: int = 8501, host: str = "127.0.0.1", allow_writes: bool = False) -> None:
        """Serve the app until interrupted. Off loopback it is read-only, unless `allow_writes`."""
        from logscope.app.serve import serve

        self.sql("SELECT 1") if os.path.isdir(self.path) else self.ingest()
        serve(self.path, host, port, allow_writes)
