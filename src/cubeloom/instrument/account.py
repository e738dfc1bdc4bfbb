"""Where every byte of a delivery went."""

from collections import Counter

from pydantic import BaseModel, Field

DAMAGED = "damaged packet: bad CRC or length"
CUT_OFF = "packet cut off"
ZEROS = "run of zeros"
GARBAGE = "not a packet"
MISPLACED = "packet outside its granule"
UNKNOWN_LAYOUT = "unknown packet layout"
REFUSED = "header refused"
CONFLICT = "same identity with other contents"


class ByteAccount(BaseModel):
    """`bytes` and `rejected_bytes` add up to `total_bytes`, the size after gzip is undone.

    The keys of `bytes` are accepted, duplicate, idle, other_apid and prefix; those of `packets`
    are the first four, conflict and damaged. A key that is absent reads as 0.
    """

    total_bytes: int = 0
    bytes: Counter[str] = Field(default_factory=Counter)
    rejected_bytes: Counter[str] = Field(default_factory=Counter)
    packets: Counter[str] = Field(default_factory=Counter)
    counts_skipped: int = 0
    notes: list[str] = Field(default_factory=list)

    def add(self, fate: str, packets: int, size: int) -> None:
        """Count packets of `size` bytes each."""
        if not packets:
            return
        self.packets[fate] += packets
        if fate == "conflict":
            self.reject(CONFLICT, packets * size)
        else:
            self.bytes[fate] += packets * size

    def reject(self, reason: str, size: int) -> None:
        if size:
            self.rejected_bytes[reason] += size

    def describe(self) -> str:
        packets = [
            f"{count:,} {fate.replace('_apid', ' APID')}" for fate, count in self.packets.items()
        ]
        rejected = [f"{size:,} bytes rejected ({why})" for why, size in self.rejected_bytes.items()]
        return "; ".join([f"packets: {', '.join(packets) or 'none'}", *rejected, *self.notes])
