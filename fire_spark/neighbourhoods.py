"""The Spark steps that bring each block of users what it needs for P1 = Ŝ_users W.

P1 itself is never stored, since it could fill users × items. A block gets the *profile sums* instead: W
summed over all users of a profile, for each profile that is similar to a profile in the block.
"""

from collections.abc import Iterable, Iterator
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from fire_spark.kernels.filters import Neighbourhood, SideFilter, sum_by_profile
from recs_core.numerics import sparse
from recs_core.numerics.ranges import even_ranges
from recs_core.numerics.sparse import Csr
from recs_core.numerics.users import Users
from recs_core.spark.blocks import Blocks


class _Request(NamedTuple):
    """A message from a block of users to the task that adds up the sums of one range of profiles."""

    sender: int  # The block's number.
    summed_profiles: np.ndarray  # The profiles in the range that have interactions in the block.
    partial_sums: Csr  # For each of those, W summed over the block's own users.
    wanted_profiles: np.ndarray  # The profiles in the range whose whole sums the block needs.


def with_neighbourhoods(blocks: Blocks[Users], side: SideFilter) -> Blocks[Users]:
    """Give each block of users what it needs of other blocks for P1 = Ŝ_users W, where `side` is Ŝ_users.

    That *neighbourhood* has W summed over all users of a profile, for each profile that is similar to one in
    the block. If Ŝ_users links no profiles, the blocks are returned as they are.

    It takes two shuffles. Each block sends its partial sums to one task per range of profiles, and says which
    sums it wants. Each task adds up the partial sums, and replies.
    """
    if len(side.profile_links.values) == 0:
        return blocks
    self_weight = side.self_weight  # The workers' functions must not capture `side`, which is large.
    links = blocks.broadcast(side.profile_links)
    profile_count = side.profile_links.height
    ranges = even_ranges(np.ones(profile_count), blocks.count)

    def send_requests(numbered: tuple[int, Users]) -> Iterator[tuple[int, _Request]]:
        """Address a block's request for the nth range of profiles to task n."""
        number, users = numbered
        return enumerate(_requests(number, users, links.value, ranges))

    def send_replies(requests: Iterable[_Request]) -> list[tuple[int, Csr]]:
        """Add up one range's partial sums of W, and address to each block the sums that it asked for."""
        return _replies(list(requests), profile_count)

    def add_neighbourhood(users: Users, replies: Iterable[Csr]) -> Users:
        """Attach to a block the sums of W over similar profiles that it received, which P1 needs."""
        return replace(users, neighbourhood=_neighbourhood(users, replies, links.value, self_weight))

    requests = blocks.numbered().shuffle(len(ranges), send_requests)
    replies = requests.shuffle(blocks.count, send_replies)
    return blocks.zip_with(replies, add_neighbourhood)


def _requests(sender: int, users: Users, profile_links: Csr, ranges: list[slice]) -> Iterator[_Request]:
    """Yield the message of block number `sender` to the task of each range of profiles.

    P1 needs W summed over all users of a profile, and those users lie in many blocks. A message brings this
    block's part of the range's sums, and asks for the whole sums of the profiles that `profile_links`, which
    is Ŝ_users, links to the block's users.
    """
    partial_sums = sum_by_profile(users.interactions, users.profiles, profile_links.height)
    summed_profiles = np.flatnonzero(partial_sums.has_entries)
    wanted_profiles = _linked_profiles(users, profile_links)
    for profile_range in ranges:
        summed = _in_range(summed_profiles, profile_range)
        yield _Request(sender, summed, partial_sums.take(summed), _in_range(wanted_profiles, profile_range))


def _replies(requests: list[_Request], profile_count: int) -> list[tuple[int, Csr]]:
    """Add up the blocks' sums of W by user profile, and return a reply for each block, with its number.

    Each of `requests` is one block's message about the same range of profiles. It asks for the profiles that
    are similar to those of the block's users, and its reply is those profiles × items. P1 is computed from
    that. Profiles keep their numbers among all `profile_count` of them, whatever the range.
    """
    partial_sums = sparse.stack(request.partial_sums for request in requests)
    profiles = np.concatenate([request.summed_profiles for request in requests])
    sums = sum_by_profile(partial_sums, profiles, profile_count)
    return [(request.sender, sums.take(request.wanted_profiles)) for request in requests]


def _neighbourhood(
    users: Users, replies: Iterable[Csr], profile_links: Csr, self_weight: float
) -> Neighbourhood:
    """Build what a block needs for P1: its profiles' rows of Ŝ_users, and W summed by linked profile.

    Together, the `replies` have a row of those sums for each profile that is linked to one in the block, in
    order. `self_weight` is the weight with which Ŝ_users links each user to themselves.
    """
    profile_count = profile_links.height
    received = sparse.stack(replies)
    # Empty rows go between the received rows, so that row p is that of profile p.
    row_sizes = np.zeros(profile_count, np.int64)
    row_sizes[_linked_profiles(users, profile_links)] = np.diff(received.indptr)
    profile_sums = received._replace(indptr=sparse.offsets(row_sizes))

    all_profiles = np.arange(profile_count)
    is_in_block = np.isin(all_profiles, users.profiles)
    # Row −1 is taken as empty, so only the block's own profiles keep their links.
    links_of_block = profile_links.take_or_empty(np.where(is_in_block, all_profiles, -1))
    return Neighbourhood(self_weight, links_of_block, profile_sums)


def _linked_profiles(users: Users, profile_links: Csr) -> np.ndarray:
    """Return the sorted profiles that Ŝ_users links to the profile of any of these users."""
    block_profiles = np.unique(users.profiles[users.profiles >= 0])
    return np.unique(profile_links.take(block_profiles).indices)


def _in_range(profiles: np.ndarray, profile_range: slice) -> np.ndarray:
    return profiles[(profiles >= profile_range.start) & (profiles < profile_range.stop)]
