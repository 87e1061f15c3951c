"""The version that each of Assay's own JSON and TOML files carries. docs/compatibility.md lists them."""

FORMAT = 1


def format_fault(found: object) -> str | None:
    if type(found) is int and found == FORMAT:
        return None
    if type(found) is int and FORMAT < found < 1 << 32:
        return f"it has format {found}, and this Assay reads {FORMAT}. Use a later release"
    return f"it names no known format. Set that to {FORMAT}"
