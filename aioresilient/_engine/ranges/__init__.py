"""Downloading one file in ranges, from one mirror or several. Start at `downloader`.

A failed range is retried by these, each of which calls the next::

    downloader.RangeDownloader        picks a mirror, and drops it once the policy has given up
    downloader.RetriedRange           leases the missing bytes, anew for each attempt
    _requests.retrying.RequestRetry   its base class: queues for a slot, and classifies the failure
    _retry.call_while_progressing     the loop: asks the policy, and waits out the backoff
    request.RangeRequest              one attempt
"""
