"""The results of a study, and the names that its figures and pages share."""
