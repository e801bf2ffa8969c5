"""The plan cache, which keeps plans and packed weights on disk. docs/plan-cache.md describes it."""
