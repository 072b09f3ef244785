"""The content of each section of a study's report.

A section's dataclass is the variable of the same name in `templates/section_<name>.html`. It holds
only plain values and table rows, so that a template depends on no attribute of a design or a fit,
which a type checker could not verify. An attribute `downloads` lists the CSV files that the section
offers.
"""
