"""Tables of model-submission pipelines."""

from datetime import date, datetime
from typing import Annotated

from logscope.tables.core import Row
from logscope.tables.define import Json, table


@table("submissions")
class Submission(Row):
    """One row per submission header."""

    submission_id: Annotated[str | None, "The platform's id."] = None
    developer_uid: Annotated[str | None, "Who submitted it."] = None
    model_name: Annotated[str | None, "The name given."] = None
    model_group: Annotated[str | None, "The platform's grouping."] = None
    status: Annotated[str | None, "Status when the page was saved."] = None
    timestamp: Annotated[datetime | None, "When it was submitted, UTC."] = None
    num_battles: Annotated[int | None, "Comparisons it took part in."] = None
    num_wins: Annotated[int | None, "Comparisons it won."] = None
    celo_rating: Annotated[float | None, "Rating."] = None
    family_friendly_score: Annotated[float | None, "NULL where never measured: logged as 0.0 with error 0.0."] = None
    family_friendly_standard_error: Annotated[float | None, "Standard error of that score."] = None
    submission_type: Annotated[str | None, "basic, function, ..."] = None
    model_repo: Annotated[str | None, "Hub repository."] = None
    model_architecture: Annotated[str | None, "The transformers class."] = None
    model_num_parameters: Annotated[int | None, "The platform's parameter count."] = None
    best_of: Annotated[int | None, "Candidates generated for each request."] = None
    max_input_tokens: Annotated[int | None, "Longest prompt."] = None
    max_output_tokens: Annotated[int | None, "Longest answer."] = None
    reward_model: Annotated[str | None, "The model that picks among candidates."] = None
    latencies: Annotated[Json | None, "The latency curve; also in latency_points."] = None
    gpu_counts: Annotated[Json | None, "GPUs by name."] = None
    display_name: Annotated[str | None, "Name on the leaderboard."] = None
    ineligible_reason: Annotated[str | None, "Why it is not ranked."] = None
    is_internal_developer: Annotated[bool | None, "Whether the platform's own team submitted it."] = None
    language_model: Annotated[str | None, "Base model."] = None
    model_size: Annotated[str | None, "Size class, such as 24B."] = None
    ranking_group: Annotated[str | None, "Leaderboard group."] = None
    throughput_3p7s: Annotated[float | None, "Requests a second at a latency of 3.7 s."] = None
    us_pacific_date: Annotated[date | None, "The timestamp's date in US Pacific time."] = None
    win_ratio: Annotated[float | None, "Wins over battles."] = None
    generation_params: Annotated[Json | None, "Sampling settings."] = None
    formatter: Annotated[Json | None, "Prompt templates."] = None
    extra: Annotated[Json | None, "Unknown keys, and values that did not fit their column."] = None


@table("latency_points")
class LatencyPoint(Row):
    """One row per entry of a header's `latencies`."""

    batch_size: Annotated[int | None, "Requests in flight."] = None
    throughput: Annotated[float | None, "Requests a second."] = None
    latency_mean_s: Annotated[float | None, "Mean latency."] = None
    latency_p50_s: Annotated[float | None, "Median latency."] = None
    latency_p90_s: Annotated[float | None, "90th percentile."] = None


@table("stress_requests")
class StressRequest(Row):
    """One row per stress-check request."""

    stage: Annotated[str | None, "The stage that sent it."]
    round: Annotated[int, "From 1; a summary or a retry ends a round."]
    latency_s: Annotated[float | None, "NULL where there was no answer."]
    ok: Annotated[bool, "Whether the answer was healthy."]


@table("status_changes")
class StatusChange(Row):
    """One row per status line."""

    status: Annotated[str, "The new status."]
    reason: Annotated[str | None, "What it was due to."]
