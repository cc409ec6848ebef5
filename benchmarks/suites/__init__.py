"""Each suite is a module here whose `races(options)` gives a `timing.Builder` for each table."""

SUITES = (
    "transforms",
    "command",
    "video",
    "startup",
    "sources",
    "loaders",
    "ffcv_files",
    "training",
    "fixations",
    "predict",
    "attacks",
    "transfer",
    "certify",
    "active",
)
