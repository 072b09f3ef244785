"""The summary at the top of a report: a few sentences in answer to each of six questions.

`questions` lists the questions, and each has one module that answers it. A sentence about a model
that failed a check is marked as doubtful by `failed_checks`.
"""
