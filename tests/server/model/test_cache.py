from hypothesis import given, settings
from hypothesis import strategies as st

from midas_server.model.cache import Cache


@settings(derandomize=True, deadline=None)
@given(st.integers(1, 5), st.lists(st.lists(st.tuples(st.sampled_from("xy"), st.sampled_from("abcd")), max_size=8)))
def test_it_computes_exactly_what_a_plain_lru_list_lacks(size, calls):
    cache, recent, computed = Cache(size), [], []

    def compute(items):
        computed.extend(items)
        return [item.upper() for item in items]

    for wanted in calls:
        computed.clear()
        assert cache.get(wanted, compute) == [item.upper() for _, item in wanted]
        assert computed == [key[1] for key in dict.fromkeys(wanted) if key not in recent]
        for key in wanted:
            recent = [each for each in recent if each != key] + [key]
        recent = recent[-size:]
