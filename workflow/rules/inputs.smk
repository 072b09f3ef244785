"""The input functions, for inputs that depend on the config."""


def get_downloads(wildcards):
    """Return the files to fetch for `wildcards.study`."""
    return expand(rules.fetch.output, file=PLAN.get_download_names(wildcards.study))


def get_fits(wildcards):
    """Return the fits of all models of `wildcards.study`."""
    model_names = [model.name for model in PLAN.studies[wildcards.study].models]
    return expand(rules.fit.output, study=wildcards.study, model=model_names)


def get_reference_fit(wildcards):
    """Return the fit of the reference model of `wildcards.study`."""
    model_name = PLAN.studies[wildcards.study].reference_model
    return expand(rules.fit.output, study=wildcards.study, model=model_name)


def get_kulprit_search(wildcards):
    """Return the outputs of `kulprit`, if `wildcards.study` asks for that method."""
    if "kulprit" not in PLAN.studies[wildcards.study].selection_methods:
        return []
    return expand(rules.kulprit.output, study=wildcards.study)


def get_selection(wildcards):
    """Return the outputs of `select`, if `wildcards.study` has a selection."""
    if not PLAN.studies[wildcards.study].selection:
        return []
    return expand(rules.select.output, study=wildcards.study)


def get_predictions(wildcards):
    """Return the outputs of `predict`, if `wildcards.study` has new rows."""
    if not PLAN.studies[wildcards.study].predict:
        return []
    return expand(rules.predict.output, study=wildcards.study)


def get_published_selections(wildcards):
    """Return the outputs of `select` for each study whose selection was published."""
    study_names = [study.name for study in PLAN.published_studies if study.published.selection]
    return expand(rules.select.output, study=study_names)


def get_reproduction(wildcards):
    """Return the outputs of `reproduction`, if any study was published."""
    return list(rules.reproduction.output) if PLAN.published_studies else []
