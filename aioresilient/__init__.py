"""Retries, bounded task groups and verified, resumable downloads for asyncio."""
