"""Model-submission pipelines."""

from logscope.families.pipeline import comparison, tables
from logscope.families.pipeline.checks import CHECKS
from logscope.families.pipeline.findings import CHANGED_ERRORS, RULES
from logscope.families.pipeline.run import PipelineRun
from logscope.families.pipeline.summary import setup
from logscope.runs import summaries
from logscope.runs.family import Family, Fleet

_SETUPS = """SELECT run_id, nullif(array_to_string(list_sort(json_keys(gpu_counts)), ' + '), '') AS gpu,
    NULL::VARCHAR AS build FROM submissions"""

FAMILY = Family(
    kind="pipeline",
    run=PipelineRun,
    grammars=("pipeline/pipeline", "pipeline/mkmlizer"),
    catch_alls=("pipeline/page",),
    shapes=("pipeline/shapes",),
    changed_errors=CHANGED_ERRORS,
    records={"submission_id": "submission_record"},
    tables=(tables.Submission, tables.LatencyPoint, tables.StressRequest, tables.StatusChange),
    views=__name__,
    fleet=Fleet(
        setups=_SETUPS,
        own_ids="SELECT run_id, submission_id AS own_id FROM submissions",
        peers="""SELECT run_id, coalesce(size, '') AS peers FROM runs LEFT JOIN submission_sizes USING (run_id)
            WHERE kind = 'pipeline'""",
        jobs="SELECT run_id, gpus FROM submission_sizes",
        rates="FROM step_rates",
        curves="FROM latency_segments",
    ),
    findings=RULES,
    checks=CHECKS,
    summary=summaries.stages,
    setup=setup,
    compared_settings=comparison.settings,
    culprits=("model_num_parameters", "gpu_counts", "model_architecture", "best_of", "max_input_tokens"),
    compared_timings=comparison.timings,
)
