"""Logs of real llama.cpp programs, made as a user would make them."""

import re
import subprocess

import psutil

from logscope.replay.endpoint import WORDS
from tests.programs import program_folder

BUILDS = (9222, 5649)


def folder(build=9222):
    return program_folder("llama.cpp", build)


def words(count, start=0):
    return " ".join(WORDS[(start + n * n) % len(WORDS)] for n in range(count))


def output_of(program, *arguments):
    """Run again where the end is missing, as b9222 can exit before its logger has written all."""
    command = [str(word) for word in (program, *arguments)]
    for _ in range(20):
        done = subprocess.run(command, stdin=subprocess.DEVNULL, stdout=subprocess.PIPE, stderr=subprocess.STDOUT)
        if re.search(rb"total time|unable to |cannot run |too long|avg_ts|\nbuild: ", done.stdout):
            return done.stdout.decode(errors="replace")
    raise AssertionError(done.stdout)


def completion(model, *, build=9222, prompt=20, answer=9, threads=1, n_ctx=256):
    """At the build's default verbosity."""
    program = folder(build) / ("llama-completion" if build == 9222 else "llama-cli")
    settings = ("-t", threads, "-c", n_ctx, "-no-cnv", "--ignore-eos")
    return output_of(program, "-m", model, "-p", words(prompt), "-n", answer, *settings)


def scaled(text, factor):
    return re.sub(r"(?<=time =) *([\d.]+)", lambda found: f" {float(found[1]) * factor:.2f}", text)


def is_gone(pid):
    try:
        return psutil.Process(pid).status() == psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return True


def by_name(result):
    return {measure.name: measure for measure in reversed(result.measures)}
