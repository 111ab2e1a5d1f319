"""Become a program that cannot outlive its parent, on Linux: python confine.py MEMORY_MIB PROGRAM [ARGUMENT...]

Under a memory cap other than 0, an oversized buffer is refused at once, as it is on a smaller machine.
"""

import ctypes
import os
import resource
import signal
import sys

PR_SET_PDEATHSIG = 1

if __name__ == "__main__":
    limit, hard = int(sys.argv[1]) << 20, resource.getrlimit(resource.RLIMIT_DATA)[1]
    if limit:
        resource.setrlimit(resource.RLIMIT_DATA, (limit if hard < 0 else min(limit, hard), hard))
    resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
    ctypes.CDLL(None).prctl(PR_SET_PDEATHSIG, signal.SIGKILL)
    os.execv(sys.argv[2], sys.argv[2:])
