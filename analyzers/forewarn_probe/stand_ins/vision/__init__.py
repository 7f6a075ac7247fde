"""torchvision's datasets and transforms, with no data."""

sizes_seen: list[tuple[int, int]] = []
"""The height and width of each resize or crop that the user's code has built so far."""
