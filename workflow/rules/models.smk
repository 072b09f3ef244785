rule fit:
    """Sample one model, and cross-validate it."""
    input:
        rules.prepare.output,
        trigger=get_trigger("fit"),
    output:
        fit="results/{study}/fits/{model}.nc",
    params:
        config=get_job_config("fit"),
        code=hash_step_source("fit"),
    log:
        "logs/{study}/fit_{model}.log",
    priority: get_fit_priority
    threads: get_fit_threads
    resources:
        mem_mb=request_memory("fit"),
        runtime=request_runtime("fit"),
    run:
        run_step(rule, wildcards, input, threads)


rule evaluate:
    """Tabulate R², coefficients, diagnostics and the comparison of a study's models."""
    input:
        get_fits,
        trigger=get_trigger("evaluate"),
    output:
        r2=report_table("results/{study}/r2.csv"),
        coefficients=report_table("results/{study}/coefficients.csv"),
        effects=report_table("results/{study}/effects.csv"),
        hyperparameters=report_table("results/{study}/hyperparameters.csv"),
        diagnostics=report_table("results/{study}/diagnostics.csv"),
        comparison=report_table("results/{study}/comparison.csv"),
        r2_draws="results/{study}/r2_draws.parquet",
        checks="results/{study}/checks.parquet",
        curves="results/{study}/curves.parquet",
        failed="results/{study}/failed_checks.csv",
        priors="results/{study}/priors.csv",
    params:
        config=get_job_config("evaluate"),
        code=hash_step_source("evaluate"),
    log:
        "logs/{study}/evaluate.log",
    priority: priorities.NO_COMPILATION
    resources:
        mem_mb=request_memory("evaluate"),
        runtime=request_runtime("evaluate"),
    run:
        run_step(rule, wildcards, input, threads)
