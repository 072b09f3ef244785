"""The examples in docs/examples.md run, and give the results that the page describes."""

import re

from tests.support import ROOT

CODE_BLOCK_PATTERN = re.compile(r"```python\n(.*?)```", re.DOTALL)
# The simulated effects, by the name of the variable that holds each estimate.
TRUE_EFFECTS = {"odds_ratio": 0.5, "rate_ratio": 1.4, "weekly": 0.5}


def test_manual_examples_recover_simulated_effects():
    namespace = {}
    for code in CODE_BLOCK_PATTERN.findall((ROOT / "docs/examples.md").read_text()):
        exec(code, namespace)
        if "analysis" in namespace:
            assert not namespace["analysis"].diagnostics["warning"].any()
    for name, true_effect in TRUE_EFFECTS.items():
        assert namespace[name]["lower"] < true_effect < namespace[name]["upper"], name
    assert namespace["r2"]["loo"] > 0.8
    assert namespace["r2"]["loo_group"] < 0.2
