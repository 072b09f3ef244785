rule fetch:
    """Get a pinned file from a local copy with the right checksum, or else download it."""
    input:
        trigger=get_trigger("fetch"),
    output:
        file=update(f"{DOWNLOAD_DIRECTORY}/{{file}}"),
    params:
        config=get_job_config("fetch"),
        code=hash_step_source("fetch"),
    log:
        "logs/fetch/{file}.log",
    priority: priorities.FETCH
    localrule: True
    resources:
        mem_mb=job_resources.BASE_MEMORY_MB,
        runtime=job_resources.BASE_RUNTIME_MINUTES,
    run:
        run_step(rule, wildcards, input, threads)


rule prepare:
    """Read a study's tables and build its designs."""
    input:
        get_downloads,
        trigger=get_trigger("prepare"),
    output:
        designs="results/{study}/designs/1/design.json",
    params:
        config=get_job_config("prepare"),
        code=hash_step_source("prepare"),
    log:
        "logs/{study}/prepare.log",
    priority: priorities.NO_COMPILATION
    resources:
        mem_mb=request_memory("prepare"),
        runtime=request_runtime("prepare"),
    run:
        run_step(rule, wildcards, input, threads)
