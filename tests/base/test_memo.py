import gc
import importlib
import pickle
import pkgutil
import re
from types import SimpleNamespace

import rl_insight_tui
from rl_insight_tui.base.memo import memoize_by_key, regex


def test_past_its_budget_a_memo_keeps_only_the_last_result():
    computed = []
    lookup = memoize_by_key(lambda owner, part: computed.append(part) or part, len, budget=4)
    owner = SimpleNamespace()
    asked = ["aa", "bb", "cc", "cc", "dd", "aa", "bb", "cc"]
    assert [lookup(owner, part) for part in asked] == asked
    assert computed == ["aa", "bb", "cc", "dd", "cc"]


def test_a_lazy_pattern_acts_as_a_compiled_one():
    lazy = regex(r"(?P<word>a+)b", re.IGNORECASE)
    assert lazy.search("xAAb")["word"] == "AA"
    assert lazy.sub("-", "ab aB c") == "- - c"
    assert (lazy.groups, lazy.flags) == (1, re.IGNORECASE | re.UNICODE)
    assert pickle.loads(pickle.dumps(lazy)).fullmatch("ab")


def test_every_pattern_of_the_program_compiles():
    for module in pkgutil.walk_packages(rl_insight_tui.__path__, "rl_insight_tui."):
        if not module.name.endswith(("__main__", "png")) and ".cluster." not in module.name:
            importlib.import_module(module.name)
    lazy = type(regex(""))
    gc.unfreeze()  # The collector lists no frozen objects.
    patterns = [each for each in gc.get_objects() if type(each) is lazy]
    gc.freeze()
    assert len(patterns) > 100
    assert all(each.groups >= 0 for each in patterns)
