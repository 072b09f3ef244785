"""A quick analysis, and the inspection of a page in headless Chromium."""

import html
import json
import os
import re
import shutil
import subprocess

import pytest

import r2flow

BROWSER_TIMEOUT_SECONDS = 120
CHROMIUM_FLAGS = (
    "--headless",
    "--disable-gpu",
    "--disable-quic",
    "--no-first-run",
    "--disable-background-networking",
    "--disable-component-update",
    "--disable-sync",
    "--allow-file-access-from-files",
    "--dump-dom",
)
# A page's content security policy forbids scripts, so this page measures it inside a frame.
INSPECTOR_TEMPLATE = """<iframe src="{url}" width="{width}" height="800"></iframe><pre></pre>
<script>onload = () => {{
  const page = frames[0].document;
  document.querySelector("pre").textContent = JSON.stringify({{
    overflow: page.documentElement.scrollWidth - page.documentElement.clientWidth,
    images: [...page.images].map(image => [image.src.slice(0, 5), image.naturalWidth > 0]),
    bold_count: page.querySelectorAll("b").length,
    links: [...page.links].map(link => link.getAttribute("href")),
    text: page.body.textContent,
  }});
}}</script>"""


def analyse_with_wide_prior(frame, formula, **keys):
    """Analyse `frame` with one wide prior and no selection, unless `keys` override those."""
    default_keys = {"models": ["wide_normal"], "selection": False}
    return r2flow.analyse(frame, formula, **(default_keys | keys))


def inspect_page(page_path, width, work_directory):
    """Open `page_path` in a frame `width` pixels wide, and return the inspector's measurements.

    The browser's files go to `work_directory`. Without Chromium, the calling test is skipped.
    """
    chromium = shutil.which("chromium") or shutil.which("chromium-browser")
    if not chromium:
        pytest.skip("needs Chromium on the PATH")
    inspector_path = work_directory / "inspector.html"
    inspector_path.write_text(INSPECTOR_TEMPLATE.format(url=page_path.as_uri(), width=width))
    command = [chromium, *CHROMIUM_FLAGS, f"--user-data-dir={work_directory / 'profile'}"]
    if os.geteuid() == 0:
        command.append("--no-sandbox")  # Chromium's sandbox does not start under the root user
    dom = subprocess.check_output(
        [*command, inspector_path.as_uri()], text=True, timeout=BROWSER_TIMEOUT_SECONDS
    )
    return json.loads(html.unescape(re.search("<pre>(.*?)</pre>", dom, re.DOTALL)[1]))
