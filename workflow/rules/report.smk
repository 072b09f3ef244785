rule figures:
    """Draw a study's figures, as PNG and SVG."""
    input:
        rules.evaluate.output,
        rules.score.output,
        get_selection,
        trigger=get_trigger("figures"),
    output:
        captions="figures/{study}/captions.json",
        gallery=report(
            directory(f"results/{{study}}/{MANIFEST_DIRECTORY_NAME}/figures"),
            patterns=["{name}.png"],
            category="{study}",
            subcategory="Figures",
        ),
    params:
        config=get_job_config("figures"),
        code=hash_step_source("figures"),
    log:
        "logs/{study}/figures.log",
    priority: priorities.NO_COMPILATION
    threads: get_figure_threads
    resources:
        mem_mb=request_memory("figures"),
        runtime=request_runtime("figures"),
    run:
        run_step(rule, wildcards, input, threads)


rule report:
    """Render a study's report, as one HTML file."""
    input:
        rules.evaluate.output,
        rules.score.output,
        rules.figures.output,
        get_selection,
        get_predictions,
        trigger=get_trigger("report"),
    output:
        page="results/{study}/report.html",
    params:
        config=get_job_config("report"),
        code=hash_step_source("report"),
    log:
        "logs/{study}/report.log",
    priority: priorities.NO_COMPILATION
    resources:
        mem_mb=request_memory("report"),
        runtime=request_runtime("report"),
    run:
        run_step(rule, wildcards, input, threads)


rule reproduction:
    """Tabulate the published values beside the reproduced ones."""
    input:
        expand(rules.evaluate.output, study=[study.name for study in PLAN.published_studies]),
        get_published_selections,
        trigger=get_trigger("reproduction"),
    output:
        table=report("results/reproduction.csv", category="Reproduction"),
    params:
        config=get_job_config("reproduction"),
        code=hash_step_source("reproduction"),
    log:
        "logs/reproduction.log",
    resources:
        mem_mb=job_resources.BASE_MEMORY_MB,
        runtime=job_resources.BASE_RUNTIME_MINUTES,
    run:
        run_step(rule, wildcards, input, threads)


rule index:
    """Render the page that links the studies."""
    input:
        expand(rules.report.output, study=list(PLAN.studies)),
        get_reproduction,
        trigger=get_trigger("index"),
    output:
        page="results/index.html",
    params:
        config=get_job_config("index"),
        code=hash_step_source("index"),
    log:
        "logs/index.log",
    resources:
        mem_mb=job_resources.BASE_MEMORY_MB,
        runtime=job_resources.BASE_RUNTIME_MINUTES,
    run:
        run_step(rule, wildcards, input, threads)
