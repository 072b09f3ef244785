"""The English text and the HTML pages that present a study's results.

A function named `format_*` returns a string of text, and one named `render_*` returns a whole page.
The stages import the `*_text` modules for the text in their tables, so those modules import neither
Jinja nor the pages.
"""
