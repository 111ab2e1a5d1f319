"""When an alert falls due, on a clock that the test gives."""

from logscope.alerts.storms import Alert, Sighting, Storms
from logscope.diagnose.findings import Found, Rule


def see(storms, now, name, rule="stage_error", severity="failure", quiet_s=0):
    finding = Rule(rule, rule, severity, "").finding(name, Found(1, "It failed."))
    columns = {column: getattr(finding, column) for column in finding.__dataclass_fields__}
    alert = Alert(**columns, path=name, file_line_no=1, name=name, note=None)
    storms.see([name], [Sighting(alert, source_id=name, owner=name, quiet_s=quiet_s)], now)


def told_at(storms, moment):
    """The occurrences of the alerts that are due at this moment, and not just before it."""
    assert storms.take_due(moment - 0.01) == []
    return [alert.occurrences for alert, _ in storms.take_due(moment)]


def test_a_finding_waits_a_second_and_a_half():
    see(storms := Storms(), 0, "a")
    assert told_at(storms, 1.5) == [1]


def test_a_burst_that_goes_on_waits_four_seconds():
    storms = Storms()
    for second in range(4):
        see(storms, second, str(second))
    assert told_at(storms, 4) == [4]


def test_a_storm_is_told_after_a_minute_then_two_and_so_on_up_to_an_hour():
    see(storms := Storms(), 0, "first")
    now = 1.5
    assert told_at(storms, now) == [1]
    for minutes in (1, 2, 4, 8, 16, 32, 60, 60):
        see(storms, now, f"a at {now}")
        see(storms, now, f"b at {now}")
        assert storms.held() == 2
        now += 60 * minutes
        assert told_at(storms, now) == [2]


def test_a_storm_holds_up_no_other_failure():
    see(storms := Storms(), 0, "a")
    assert told_at(storms, 1.5) == [1]
    see(storms, 2, "b")
    see(storms, 2, "c", rule="another")
    assert [alert.run_id for alert, _ in storms.take_due(4)] == ["c"]


def test_a_log_that_stops_in_mid_request_waits_two_minutes():
    see(storms := Storms(), 0, "a", "unfinished_requests", "warning", 120)
    assert told_at(storms, 120) == [1]
