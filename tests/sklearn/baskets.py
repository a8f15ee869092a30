import numpy as np

ITEMS = np.array(["ale", "bread", "cheese", "eggs", "jam", "milk", "rice", "tea"])


def make_labelled_baskets(seed, row_count=1000):
    """Return baskets and a class that is probably True if a basket has both jam and tea, or both ale and rice."""
    rng = np.random.default_rng(seed)
    baskets = [ITEMS[mask].tolist() for mask in rng.random((row_count, len(ITEMS))) < 0.45]
    has_pair = np.array([{"jam", "tea"} <= set(basket) or {"ale", "rice"} <= set(basket) for basket in baskets])
    return baskets, rng.random(row_count) < 0.03 + 0.94 * has_pair
