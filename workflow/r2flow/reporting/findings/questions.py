"""The questions of a study's summary, in the order in which it answers them."""

from collections.abc import Iterable
from dataclasses import dataclass

from r2flow.reporting.findings.caveats import describe_caveats
from r2flow.reporting.findings.effects import describe_effects
from r2flow.reporting.findings.explained_variance import describe_explained_variance
from r2flow.reporting.findings.failed_checks import is_inestimable
from r2flow.reporting.findings.overfitting import describe_overfitting
from r2flow.reporting.findings.prior_sensitivity import describe_prior_sensitivity
from r2flow.reporting.findings.selection import describe_selection
from r2flow.study.results import StudyResults


@dataclass(frozen=True)
class Finding:
    """A question as a `heading`, and the `paragraphs` that answer it; list items if `is_list`."""

    heading: str
    paragraphs: list[str]
    is_list: bool = False


def list_findings(results: StudyResults) -> list[Finding]:
    """List the findings for `results`, omitting any question that has no answer.

    If nothing can be estimated for the reference model, only the first and the last are listed.
    """
    answers: dict[str, Iterable[str]] = {
        "How much is explained?": describe_explained_variance(results)
    }
    if not is_inestimable(results, results.reference_model):
        answers |= {
            "What matters most?": describe_effects(results),
            "Which terms suffice?": describe_selection(results),
            "Does the model overfit?": describe_overfitting(results),
            "Does the prior matter?": describe_prior_sensitivity(results),
        }
    findings = [Finding(question, list(paragraphs)) for question, paragraphs in answers.items()]
    # Designs of the same table repeat its caveats.
    distinct_caveats = list(dict.fromkeys(describe_caveats(results)))
    findings.append(Finding("What should you not trust?", distinct_caveats, is_list=True))
    return [finding for finding in findings if finding.paragraphs]
