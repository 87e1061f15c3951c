"""The version that each of Assay's own JSON and TOML files carries. docs/compatibility.md lists them."""

FORMAT = 1


def format_fault(found: object, latest: int = FORMAT) -> str | None:
    if type(found) is int and 1 <= found <= latest:
        return None
    if type(found) is int and latest < found < 1 << 32:
        return f"it has format {found}, and this Assay reads {latest}. Use a later release"
    return f"it names no known format. Set that to {latest}"
