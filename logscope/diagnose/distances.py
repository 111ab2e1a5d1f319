"""Every distance that a verdict or a request depends on.

They count the messages of one stream, so blank lines and other programs' lines do not move them.
"""

# Lines that one call prints, with room for another thread's between them: an error and its HTTP line, a frame and its
# line of source.
NEXT_TO = 4
# Errors that follow from one another, as each layer of a program reports the same fault.
NEAR = 12
# What a dying program still prints after its last error: timings, a memory table, warnings of leaked resources.
LAST_WORDS = 25
# The gaps between the errors that workers raise as they are shut down.
SHUTDOWN = 40
# What can stand between a request's error and its HTTP line on a busy server, or below an exception in a bug report.
FAR = 200
