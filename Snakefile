"""r2flow: tables → designs → fits → statistics → selection → figures → reports."""


# The config, and the functions that the rules use.
include: "workflow/rules/common.smk"
include: "workflow/rules/inputs.smk"
include: "workflow/rules/resources.smk"
# fetch → prepare
include: "workflow/rules/data.smk"
# fit → evaluate
include: "workflow/rules/models.smk"
# kulprit → select → predict → score
include: "workflow/rules/selection.smk"
# figures → report → index, and reproduction
include: "workflow/rules/report.smk"


rule all:
    default_target: True
    input:
        rules.index.output,


onstart:
    start_run(log)


onsuccess:
    finish_run(log, has_succeeded=True)


onerror:
    finish_run(log, has_succeeded=False)
