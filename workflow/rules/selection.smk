rule kulprit:
    """Run kulprit's forward search, which is not validated."""
    input:
        get_reference_fit,
        trigger=get_trigger("kulprit"),
    output:
        search="results/{study}/kulprit/selection.csv",
    params:
        config=get_job_config("kulprit"),
        code=hash_step_source("kulprit"),
    log:
        "logs/{study}/kulprit.log",
    priority: priorities.KULPRIT
    resources:
        mem_mb=request_memory("kulprit"),
        runtime=request_runtime("kulprit"),
    run:
        run_step(rule, wildcards, input, threads)


rule select:
    """Run the validated search, and project onto the selected model."""
    input:
        get_reference_fit,
        get_kulprit_search,
        trigger=get_trigger("select"),
    output:
        table=report_table("results/{study}/selection.csv"),
    params:
        config=get_job_config("select"),
        code=hash_step_source("select"),
    log:
        "logs/{study}/select.log",
    priority: priorities.NO_COMPILATION
    threads: get_selection_threads
    resources:
        mem_mb=request_memory("select"),
        runtime=request_runtime("select"),
    run:
        run_step(rule, wildcards, input, threads)


rule predict:
    """Predict new rows, from the reference and the selected model."""
    input:
        get_reference_fit,
        get_selection,
        trigger=get_trigger("predict"),
    output:
        table=report_table("results/{study}/predictions.csv"),
    params:
        config=get_job_config("predict"),
        code=hash_step_source("predict"),
    log:
        "logs/{study}/predict.log",
    resources:
        mem_mb=request_memory("predict"),
        runtime=request_runtime("predict"),
    run:
        run_step(rule, wildcards, input, threads)


rule score:
    """Score the reference and the selected model, by LOO and on new rows."""
    input:
        get_reference_fit,
        get_selection,
        get_predictions,
        trigger=get_trigger("score"),
    output:
        table=report_table("results/{study}/performance.csv"),
        rows="results/{study}/scored.parquet",
    params:
        config=get_job_config("score"),
        code=hash_step_source("score"),
    log:
        "logs/{study}/score.log",
    priority: priorities.NO_COMPILATION
    resources:
        mem_mb=request_memory("score"),
        runtime=request_runtime("score"),
    run:
        run_step(rule, wildcards, input, threads)
