"""One module for each rule, with the rule's name.

Its `generate_files(job)` loads the earlier results, runs one stage, and yields the files to write.
"""
