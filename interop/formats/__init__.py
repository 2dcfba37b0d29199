"""Data directories as released versions of zooka wrote them."""
