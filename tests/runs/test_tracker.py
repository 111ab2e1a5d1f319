"""The tracker of requests counts a stream's messages, and holds a bounded number of requests."""

import pytest

from logscope.runs.requests import MOST_OPEN, Requests, Tracked
from logscope.tables.core import Request
from tests.helpers import parsed_together
from tests.runs.logs import READY

REFUSED = (
    'srv operator(): got exception: {"error":{"code":400,"message":"no content","type":"invalid_request_error"}}\n'
)
TOKENIZE = "srv log_server_r: done request: POST /tokenize 127.0.0.1 400\n"
BETWEEN = {"nothing": "", "blank lines": "\n" * 9, "3 messages": "noise\n" * 3, "4 messages": "noise\n" * 4}


@pytest.fixture(scope="module")
def tables():
    return parsed_together({name: READY + REFUSED + text + TOKENIZE for name, text in BETWEEN.items()})


@pytest.mark.parametrize("name", BETWEEN)
def test_an_error_is_no_request_where_the_http_line_next_to_it_is_not_for_work(tables, name):
    assert len(tables(name)["requests"]) == (name == "4 messages")


def test_requests_that_never_end_are_stored_and_not_kept():
    requests = Requests([])
    for line in range(MOST_OPEN + 10):
        requests.begin(Tracked(Request("run", line)), line)
    assert (len(requests.open), len(requests.rows)) == (MOST_OPEN, 10)
    requests.close()
    assert [row.line_no for row in requests.rows] == list(range(MOST_OPEN + 10))
    assert requests.unfinished == MOST_OPEN
