"""Downloading one file in ranges, from one mirror or several. Start at `downloader`."""
