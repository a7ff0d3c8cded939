"""When a refusal that gives no reason is final."""

from aioresilient._requests.host import Host, Slot, SlotOwner
from aioresilient._requests.rationing import RefusalHistory
from aioresilient._tasks.caller import Caller


def only_slot_of_a_served_caller():
    slot = Slot(Host("http://host", 128), SlotOwner(), Caller())
    slot.host.slots.add(slot)
    slot.caller.served_by.add(slot.host.name)
    return slot


def doubts(slot, between):
    """Of 20 refusals of one request, each after another request's success."""
    history, doubted = RefusalHistory(), 0
    while doubted < 20 and history.in_doubt(slot, file_served=False):
        doubted += 1
        between(other := RefusalHistory())
        other.note_success(slot.host)
    return doubted


def test_a_refusal_is_final_at_a_host_that_serves_all_other_requests():
    assert doubts(only_slot_of_a_served_caller(), lambda other: None) == 5


def test_a_refusal_is_not_final_while_other_requests_get_through_after_one():
    slot = only_slot_of_a_served_caller()
    assert doubts(slot, lambda other: other.in_doubt(slot, file_served=False)) == 20
